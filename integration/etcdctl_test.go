package integration

import (
	"fmt"
	"os/exec"
	"regexp"
	"strings"
	"syscall"
	"testing"

	pb "go.etcd.io/etcd/api/v3/etcdserverpb"

	"github.com/hmetcd/hmetcd/integration/harness"
)

// etcdctl runs the real tool, against each member in turn.
type etcdctl struct {
	t       *testing.T
	cluster *harness.Cluster
	turn    int
}

func (e *etcdctl) command(line string) *exec.Cmd {
	e.turn++
	timeout := harness.Timeout.String()
	global := []string{"--endpoints", e.cluster.Member(e.turn).ClientAddress, "--dial-timeout", timeout, "--command-timeout", timeout}
	return harness.Etcdctl(e.t).Command(append(global, strings.Fields(line)...)...)
}

func (e *etcdctl) background(line string) *harness.Process {
	return harness.Spawn(e.t, e.command(line))
}

// finish requires the exit status, and returns both output streams.
func (e *etcdctl) finish(cmd *exec.Cmd, status int) string {
	e.t.Helper()
	process := harness.Spawn(e.t, cmd)
	got := process.Wait()
	output := process.Stdout.String() + process.Stderr.String()
	if got != status {
		e.t.Fatalf("%v: exit status %d, want %d:\n%s", cmd, got, status, output)
	}
	return output
}

func (e *etcdctl) want(line, output string) {
	e.t.Helper()
	wantEqual(e.t, "etcdctl "+line, e.finish(e.command(line), 0), output)
}

func (e *etcdctl) wantFailure(line, message string) {
	e.t.Helper()
	match(e.t, e.finish(e.command(line), 1), "(?m)^Error: "+regexp.QuoteMeta(message)+"$")
}

func (e *etcdctl) wantMatch(line, pattern string) (groups []string) {
	e.t.Helper()
	return match(e.t, e.finish(e.command(line), 0), pattern)
}

func match(t *testing.T, text, pattern string) (groups []string) {
	t.Helper()
	groups = regexp.MustCompile(pattern).FindStringSubmatch(text)
	if groups == nil {
		t.Fatalf("got %q, want a match for %q", text, pattern)
	}
	return groups
}

func awaitKeys(t *testing.T, m *harness.Member, folder string, count int64) {
	t.Helper()
	harness.Eventually(t, fmt.Sprintf("%d keys under %s", count, folder), func() error {
		if got := read(t, m, &pb.RangeRequest{Key: []byte(folder + "/"), RangeEnd: []byte(folder + "0")}).Count; got != count {
			return fmt.Errorf("there are %d", got)
		}
		return nil
	})
}

func TestEtcdctl(t *testing.T) {
	c := start(t, 3)
	// The order matters: each part builds on the keys and revisions of those before it.
	for _, part := range []struct {
		name string
		run  func(*etcdctl)
	}{
		{"put, get and del", (*etcdctl).keys},
		{"txn", (*etcdctl).txn},
		{"watch", (*etcdctl).watch},
		{"compaction", (*etcdctl).compaction},
		{"lease", (*etcdctl).lease},
		{"lock", (*etcdctl).lock},
		{"elect", (*etcdctl).elect},
		{"member list", (*etcdctl).memberList},
		{"endpoint", (*etcdctl).endpoint},
	} {
		t.Run(part.name, func(t *testing.T) { part.run(&etcdctl{t: t, cluster: c}) })
	}
}

func (e *etcdctl) keys() {
	e.want("put fruit/a apple", "OK\n")
	e.want("put fruit/b banana", "OK\n")
	e.want("put fruit/a apricot --prev-kv", "OK\nfruit/a\napple\n")
	e.want("get fruit/a", "fruit/a\napricot\n")
	e.want("get fruit/a --rev 2 --print-value-only", "apple\n")
	e.want("get fruit/ --prefix", "fruit/a\napricot\nfruit/b\nbanana\n")
	e.want("get fruit/ --prefix --order DESCEND --limit 1 --keys-only", "fruit/b\n\n")
	e.wantMatch("get fruit/a -w json", `"create_revision":2,"mod_revision":4,"version":2`)
	e.want("del fruit/b --prev-kv", "1\nfruit/b\nbanana\n")
	e.want("del fruit/b", "0\n")
	e.want("get fruit/b", "")
}

func (e *etcdctl) txn() {
	const script = "value(\"fruit/a\") = \"apricot\"\n\nput fruit/a avocado\n\nget fruit/a\n\n"
	for _, want := range []string{"SUCCESS\n\nOK\n", "FAILURE\n\nfruit/a\navocado\n"} {
		cmd := e.command("txn")
		cmd.Stdin = strings.NewReader(script)
		wantEqual(e.t, "etcdctl txn", e.finish(cmd, 0), want)
	}
}

func (e *etcdctl) watch() {
	const past = "DELETE\nfruit/b\n\nPUT\nfruit/a\navocado\n"
	watcher := e.background("watch fruit/ --prefix --rev 5")
	watcher.AwaitOutput(past)
	e.want("put vegetable leek", "OK\n")
	e.want("put fruit/c cherry", "OK\n")
	watcher.AwaitOutput("cherry\n")
	wantEqual(e.t, "etcdctl watch", watcher.Stdout.String(), past+"PUT\nfruit/c\ncherry\n")
}

func (e *etcdctl) compaction() {
	const compacted = "etcdserver: mvcc: required revision has been compacted"
	e.want("compaction 4 --physical", "compacted revision 4\n")
	e.want("get fruit/a --rev 4", "fruit/a\napricot\n")
	e.wantFailure("get fruit/a --rev 3", compacted)
	e.wantFailure("compaction 4", compacted)
	e.wantFailure("compaction 1000", "etcdserver: mvcc: required revision is a future revision")
	const interrupted = 5
	match(e.t, e.finish(e.command("watch fruit/a --rev 3"), interrupted), compacted)
}

func (e *etcdctl) lease() {
	id := e.wantMatch("lease grant 1000", `^lease ([0-9a-f]{16}) granted with TTL\(1000s\)\n$`)[1]
	e.want("put leased yes --lease "+id, "OK\n")
	e.wantMatch("lease timetolive --keys "+id, `^lease `+id+` granted with TTL\(1000s\), remaining\(\d{3,4}s\), attached keys\(\[leased\]\)\n$`)
	e.want("lease list", "found 1 leases\n"+id+"\n")
	e.want("lease keep-alive --once "+id, "lease "+id+" keepalived with TTL(1000)\n")
	e.want("lease revoke "+id, "lease "+id+" revoked\n")
	e.want("get leased", "")
	e.want("lease timetolive "+id, "lease "+id+" already expired\n")
	e.wantFailure("put leased again --lease "+id, "etcdserver: requested lease not found")
}

// takeTurns starts two contenders for the name, and requires that the second prints nothing until
// the first is interrupted.
func (e *etcdctl) takeTurns(name, firstLine, secondLine string) (first, second *harness.Process) {
	first = e.background(firstLine)
	first.AwaitOutput(name + "/")
	second = e.background(secondLine)
	awaitKeys(e.t, e.cluster.Members[0], name, 2)
	wantEqual(e.t, "output of the waiting "+secondLine, second.Stdout.String(), "")
	first.Signal(syscall.SIGINT)
	wantEqual(e.t, "exit status of "+firstLine, first.Wait(), 0)
	return first, second
}

func (e *etcdctl) lock() {
	holder, waiter := e.takeTurns("door", "lock door --ttl 300", "lock door --ttl 300 echo entered")
	match(e.t, holder.Stdout.String(), `^door/[0-9a-f]+\n\n$`)
	wantEqual(e.t, "exit status of the waiter", waiter.Wait(), 0)
	wantEqual(e.t, "output of the waiter", waiter.Stdout.String(), "entered\n")
	e.want("get door/ --prefix", "")
}

func (e *etcdctl) elect() {
	first, second := e.takeTurns("chair", "elect chair ada", "elect chair bob")
	match(e.t, first.Stdout.String(), `^chair/[0-9a-f]+\nada\n$`)
	second.AwaitOutput("\nbob\n")
	e.background("elect chair --listen").AwaitOutput(second.Stdout.String())
}

func (e *etcdctl) memberList() {
	output := e.finish(e.command("member list"), 0)
	wantEqual(e.t, "lines in "+output, strings.Count(output, "\n"), len(e.cluster.Members))
	for _, m := range e.cluster.Members {
		status, err := m.Probe()
		harness.Check(e.t, "asking for a member's ID", err)
		match(e.t, output, fmt.Sprintf(`(?m)^%x, started, %s, http://%s, http://%s, false$`, status.Header.MemberId, m.Name, m.PeerAddress, m.ClientAddress))
	}
}

func (e *etcdctl) endpoint() {
	health := e.finish(e.command("endpoint health --cluster"), 0)
	statuses := e.finish(e.command("endpoint status --cluster"), 0)
	for _, m := range e.cluster.Members {
		match(e.t, health, `(?m)^http://`+m.ClientAddress+` is healthy: successfully committed proposal`)
		match(e.t, statuses, `(?m)^http://`+m.ClientAddress+`, [0-9a-f]+, 3\.7\.\d+, .*, (true|false), false, [1-9]\d*, [1-9]\d*, [1-9]\d*, , `)
	}
	harness.Eventually(e.t, "endpoint status to show one leader", func() error {
		if output := e.finish(e.command("endpoint status --cluster"), 0); strings.Count(output, ", true, false, ") != 1 {
			return fmt.Errorf("it shows\n%s", output)
		}
		return nil
	})
}
