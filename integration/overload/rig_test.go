//go:build overload && linux

package overload

import (
	"context"
	"errors"
	"fmt"
	"log"
	"maps"
	"math/rand/v2"
	"net"
	"os"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"
	"syscall"
	"testing"
	"time"

	pb "go.etcd.io/etcd/api/v3/etcdserverpb"
	"go.etcd.io/etcd/api/v3/v3rpc/rpctypes"
	"google.golang.org/grpc"
	"google.golang.org/grpc/status"

	"github.com/hmetcd/hmetcd/integration/harness"
)

const (
	memoryCap = 2 << 30
	// goLimit is what a member makes of a cgroup with that cap.
	goLimit = memoryCap * 9 / 10
)

var (
	tooMany  = status.Convert(rpctypes.ErrGRPCRequestTooManyRequests).Message()
	tooLarge = "grpc: trying to send message larger than max"
)

func TestMain(m *testing.M) {
	if address := os.Getenv(bystanderVariable); address == "" {
		harness.Main(m)
	} else if err := standBy(address); err != nil {
		log.Fatal(err)
	}
}

// rig is a cluster whose memory is watched.
type rig struct {
	*harness.Cluster
	t *testing.T
	// target is the member that is flooded. It led when the cluster started.
	target *harness.Member
	peak   atomic.Int64
}

func start(t *testing.T, size int, flags ...string) *rig {
	r := &rig{Cluster: harness.Configure(t, harness.Subject(t), size, flags...), t: t}
	for _, m := range r.Members {
		if _, chosen := os.LookupEnv("GOMEMLIMIT"); !chosen {
			m.Env = []string{fmt.Sprint("GOMEMLIMIT=", goLimit)}
		}
	}
	r.StartAll()
	r.target = r.Leader()
	var watching sync.WaitGroup
	t.Cleanup(watching.Wait)
	for _, m := range r.Members {
		pid := m.PID()
		watching.Go(func() { r.watchMemory(m.Name, pid) })
	}
	return r
}

var anonymous = regexp.MustCompile(`RssAnon:\s+(\d+) kB`)

// watchMemory kills a member that passes the cap, as the kernel would. Mapped files do not count, since it could drop those.
func (r *rig) watchMemory(name string, pid int) {
	for ; r.t.Context().Err() == nil; time.Sleep(10 * time.Millisecond) {
		text, _ := os.ReadFile(fmt.Sprintf("/proc/%d/status", pid))
		found := anonymous.FindSubmatch(text)
		if found == nil {
			r.t.Errorf("%s is gone", name)
			return
		}
		kib, _ := strconv.ParseInt(string(found[1]), 10, 64)
		for old := r.peak.Load(); kib<<10 > old && !r.peak.CompareAndSwap(old, kib<<10); {
			old = r.peak.Load()
		}
		if kib<<10 > memoryCap {
			r.t.Errorf("%s passed the cap, with %d MiB", name, kib>>10)
			harness.Check(r.t, "killing "+name, syscall.Kill(pid, syscall.SIGKILL))
			return
		}
	}
}

// flood runs one case beside a bystander. The context ends with the case.
func (r *rig) flood(name string, load func(ctx context.Context, t *testing.T)) {
	if r.t.Failed() {
		return
	}
	r.t.Run(name, func(t *testing.T) {
		term := r.term(t)
		r.peak.Store(0)
		finishBystander := startBystander(t, r.target)
		ctx, cancel := context.WithTimeout(t.Context(), 5*time.Minute)
		defer cancel()
		defer func() { t.Logf("peak %d MiB; bystander: %s", r.peak.Load()>>20, finishBystander()) }()
		load(ctx, t)
		if now := r.term(t); now != term {
			t.Errorf("there was an election: the term went from %d to %d", term, now)
		}
	})
}

func (r *rig) term(t *testing.T) (term uint64) {
	for _, m := range r.Members {
		state, err := m.Status(harness.Context(t), &pb.StatusRequest{})
		harness.Check(t, "asking "+m.Name+" for its term", err)
		term = max(term, state.RaftTerm)
	}
	return term
}

// dial fixes the windows, which gRPC would widen until this process held all that its clients do not read.
func (r *rig) dial(t *testing.T, n int) (all []harness.Stubs) {
	for range n {
		all = append(all, harness.Dial(t, r.target.ClientAddress, grpc.WithStaticStreamWindowSize(64<<10), grpc.WithStaticConnWindowSize(16<<20),
			grpc.WithContextDialer(dialFrugally)))
	}
	return all
}

// dialFrugally keeps what a client cannot send yet in this process. Real clients have kernels of their
// own; in the members' kernel, gigabytes of it would pass tcp_mem and get the peers' packets dropped.
func dialFrugally(ctx context.Context, address string) (net.Conn, error) {
	conn, err := new(net.Dialer).DialContext(ctx, "tcp", address)
	if err != nil {
		return nil, err
	}
	return conn, conn.(*net.TCPConn).SetWriteBuffer(128 << 10)
}

func key(prefix string, i int) []byte { return fmt.Appendf(nil, "%s%07d", prefix, i) }

// end is the end of the range of a prefix that ends with a slash.
func end(prefix string) []byte { return []byte(strings.TrimSuffix(prefix, "/") + "0") }

func noise(size int) []byte {
	value := make([]byte, size)
	_, _ = rand.NewChaCha8([32]byte{}).Read(value) // It cannot fail.
	return value
}

func putOp(put *pb.PutRequest) *pb.RequestOp {
	return &pb.RequestOp{Request: &pb.RequestOp_RequestPut{RequestPut: put}}
}

// fill puts keys under a prefix, and returns the revision before the first.
func (r *rig) fill(t *testing.T, prefix string, keys, valueBytes int, lease int64) (before int64) {
	first, err := r.target.Range(harness.Context(t), &pb.RangeRequest{Key: []byte(prefix)})
	harness.Check(t, "reading the revision", err)
	value, perTxn := noise(valueBytes), min(125, max(1, (1<<20)/(valueBytes+1)))
	spread(t, 4, (keys+perTxn-1)/perTxn, func(i int) error {
		txn := &pb.TxnRequest{}
		for k := i * perTxn; k < min(keys, (i+1)*perTxn); k++ {
			txn.Success = append(txn.Success, putOp(&pb.PutRequest{Key: key(prefix, k), Value: value, Lease: lease}))
		}
		ctx, cancel := context.WithTimeout(t.Context(), harness.Timeout)
		defer cancel()
		_, err := r.target.Txn(ctx, txn)
		return err
	})
	return first.Header.Revision
}

// spread has some workers make n calls, all of which must succeed.
func spread(t *testing.T, workers, n int, call func(i int) error) {
	t.Helper()
	var next atomic.Int64
	errs := make([]error, workers)
	var working sync.WaitGroup
	for w := range workers {
		working.Go(func() {
			for i := int(next.Add(1)) - 1; i < n && errs[w] == nil; i = int(next.Add(1)) - 1 {
				errs[w] = call(i)
			}
		})
	}
	working.Wait()
	for _, err := range errs {
		harness.Check(t, "a call that must succeed", err)
	}
}

// crowd makes n calls at once, and returns how many succeeded. The others must fail with one of the given texts.
func crowd(t *testing.T, n int, call func(i int) error, refusals ...string) (served int) {
	t.Helper()
	errs, took := make([]error, n), make([]time.Duration, n)
	var calling sync.WaitGroup
	for i := range n {
		calling.Go(func() {
			began := time.Now()
			errs[i] = call(i)
			took[i] = time.Since(began).Round(10 * time.Millisecond)
		})
	}
	calling.Wait()
	outcomes := map[string][]time.Duration{}
	var unexpected error
	for i, err := range errs {
		outcome := "served"
		if err != nil {
			known := slices.IndexFunc(refusals, func(text string) bool { return strings.Contains(err.Error(), text) })
			if known < 0 {
				unexpected = err
				continue
			}
			outcome = refusals[known]
		}
		outcomes[outcome] = append(outcomes[outcome], took[i])
	}
	for _, outcome := range slices.Sorted(maps.Keys(outcomes)) {
		times := slices.Sorted(slices.Values(outcomes[outcome]))
		t.Logf("%d of %d: %s, after a median of %v and at most %v", len(times), n, outcome, times[len(times)/2], times[len(times)-1])
	}
	harness.Check(t, "a call of the flood", unexpected)
	return len(outcomes["served"])
}

func someServed(t *testing.T, served int) {
	t.Helper()
	if served == 0 {
		t.Error("every call was refused")
	}
}

func wantCount[N int | int64](what string, got, want N, err error) error {
	if err == nil && got != want {
		return fmt.Errorf("got %d %s, want %d", got, what, want)
	}
	return err
}

var errStreamEnded = errors.New("the stream ended")
