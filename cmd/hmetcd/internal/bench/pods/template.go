package pods

import (
	"fmt"
	"math/rand/v2"
	"strings"
)

// template is what the pods of one application have in common.
type template struct {
	fragment
	// team starts the name of a namespace, and replicaSet the name of a pod.
	team, replicaSet string
}

var words = strings.Fields(`account admin alert archive audit auth backend batch billing broker cache cart catalog
	checkout client cluster config database delivery edge email event export feature fraud frontend gateway graph
	identity image index ingest inventory invoice ledger limit media metrics model notify order payment policy pool
	pricing profile proxy queue ranking region report retry review router schedule search session shard shipping
	storage stream timeout token trace upload vault wallet worker`)

// application holds the random choices that a template is made from. Its methods encode the
// messages of k8s.io/api/core/v1, with their field numbers.
type application struct {
	source           *rand.PCG
	rand             *rand.Rand
	name, team, hash string
	created          int
	labels           [][2]string
	volumes          []string
	containers       []container
}

type container struct {
	name, image string
	variables   []string
}

const (
	// These counts give a pod its size, and decide how well it compresses.
	fewestVariables, mostVariables = 14, 21
	volumes                        = 4
)

var conditions = []string{"PodReadyToStartContainers", "Initialized", "Ready", "ContainersReady", "PodScheduled"}

func newTemplate(seed uint64) template {
	a := newApplication(seed)
	pod := join(field(1, a.metadata()), field(2, a.spec()), field(3, a.status()))
	// The API server stores an object after a magic number, in an envelope that names its type.
	return template{join("k8s\x00", pair(1, "v1", "Pod"), field(2, pod), field(3), field(4)), a.team, a.replicaSet()}
}

func newApplication(seed uint64) *application {
	a := &application{source: rand.NewPCG(seed, 1)}
	a.rand = rand.New(a.source)
	a.name, a.team, a.hash = a.words(2, "-"), words[seed%25]+"-", a.hex(10)
	a.created = 1_750_000_000 + a.rand.IntN(30_000_000)
	a.labels = [][2]string{
		{"app.kubernetes.io/component", a.words(1, "")}, {"app.kubernetes.io/managed-by", "Helm"}, {"app.kubernetes.io/name", a.name},
		{"app.kubernetes.io/version", a.release()}, {"helm.sh/chart", a.name + "-" + a.release()}, {"pod-template-hash", a.hash},
	}
	for range volumes {
		a.volumes = append(a.volumes, a.words(2, "-"))
	}
	for _, name := range []string{a.name, a.words(1, "") + "-sidecar"} {
		c := container{name: name, image: "registry.example.com/" + a.words(1, "") + "/" + name}
		for range fewestVariables + a.rand.IntN(mostVariables-fewestVariables+1) {
			c.variables = append(c.variables, strings.ToUpper(a.words(2+a.rand.IntN(2), "_")))
		}
		a.containers = append(a.containers, c)
	}
	return a
}

func (a *application) words(count int, separator string) string {
	chosen := make([]string, count)
	for i := range chosen {
		chosen[i] = words[a.rand.IntN(len(words))]
	}
	return strings.Join(chosen, separator)
}

func (a *application) hex(length int) string {
	text := make([]byte, length)
	fill(text, hexDigits, a.source)
	return string(text)
}

func (a *application) release() string {
	return fmt.Sprintf("%d.%d.%d", a.rand.IntN(5), a.rand.IntN(30), a.rand.IntN(10))
}

func (a *application) replicaSet() string { return a.name + "-" + a.hash }

func address(digits blank) fragment {
	return join("10.1", digits.part(0, 2), ".1", digits.part(2, 2), ".1", digits.part(4, 2))
}

func (a *application) metadata() fragment {
	f := join(field(1, a.replicaSet(), "-", suffixBlank), field(2, a.replicaSet(), "-"), field(3, a.team, tenantBlank),
		field(4), field(5, uid(podHex)), field(6), number(7, 1), timestamp(8, a.created, podDigits))
	for _, label := range a.labels {
		f = join(f, pair(11, label[0], label[1]))
	}
	annotations := []struct {
		name  string
		value fragment
	}{
		{"checksum/config", join(a.hex(64))},
		{"cni.projectcalico.org/containerID", join(podHex.part(32, 64))},
		{"cni.projectcalico.org/podIP", join(address(podDigits), "/32")},
		{"example.com/last-probe", join("2026-03-14T09:", versionDigits.part(0, 2), ":", versionDigits.part(2, 2), "Z")},
		{"example.com/traceparent", join("00-", versionHex.part(0, 32), "-", versionHex.part(32, 16), "-01")},
		{"prometheus.io/scrape", join("true")},
	}
	var annotated []string
	for _, annotation := range annotations {
		f = join(f, pair(12, annotation.name, annotation.value))
		annotated = append(annotated, annotation.name)
	}
	owner := uid(podHex.part(96, 32))
	return join(f, field(13, field(1, "ReplicaSet"), field(3, a.replicaSet()), field(4, owner), field(5, "apps/v1"), number(6, 1), number(7, 1)),
		a.manager("kube-controller-manager", "", a.managedSpec(annotated, owner)), a.manager("kubelet", "status", managedStatus()))
}

func (a *application) spec() (f fragment) {
	for i, name := range a.volumes {
		source := field(19, field(1, field(1, a.name, "-", name)), number(3, 0o644))
		if i%2 == 1 {
			source = field(6, field(1, a.name, "-", name), number(3, 0o400))
		}
		f = join(f, pair(1, name, source))
	}
	for _, c := range a.containers {
		f = join(f, field(2, a.container(c)))
	}
	f = join(f, field(3, "Always"), number(4, 30), field(6, "ClusterFirst"), field(8, a.name), field(9, a.name),
		field(10, "node-", podHex.part(128, 8), ".compute.internal"), field(19, "default-scheduler"))
	for _, taint := range []string{"not-ready", "unreachable"} {
		f = join(f, field(22, field(1, "node.kubernetes.io/", taint), field(2, "Exists"), field(3), field(4, "NoExecute"), number(5, 300)))
	}
	return join(f, number(25, 0), number(30, 1), field(31, "PreemptLowerPriority"))
}

func (a *application) container(c container) fragment {
	port := 1024 + a.rand.IntN(9000)
	f := join(field(1, c.name), field(2, c.image, ":", a.release()), field(4, "--", a.words(2, "-"), "=", a.words(1, "")),
		field(6, field(1, "http"), number(2, 0), number(3, port), field(4, "TCP"), field(5)))
	for _, name := range c.variables {
		f = join(f, field(7, field(1, name), a.variable()))
	}
	amounts := join(field(1, "cpu"), field(2, field(1, fmt.Sprint(50*(1+a.rand.IntN(19)), "m"))))
	memory := join(field(1, "memory"), field(2, field(1, fmt.Sprint(64*(1+a.rand.IntN(15)), "Mi"))))
	f = join(f, field(8, field(1, amounts), field(1, memory), field(2, amounts), field(2, memory)))
	for _, name := range a.volumes {
		f = join(f, field(9, field(1, name), number(2, 1), field(3, mountPath(name)), field(4), field(6)))
	}
	probe := join(field(1, field(2, field(1, "/healthz"), field(2, number(1, 0), number(2, port)), field(4, "HTTP"))),
		number(2, 5), number(3, 1), number(4, 10), number(5, 1), number(6, 3))
	return join(f, field(10, probe), field(11, probe), field(13, "/dev/termination-log"), field(14, "IfNotPresent"), field(20, "File"))
}

func mountPath(volume string) string { return "/etc/" + volume }

// variable encodes the value of an environment variable.
func (a *application) variable() fragment {
	switch a.rand.IntN(6) {
	case 0:
		return field(2, fmt.Sprint(a.rand.IntN(10_000)))
	case 1:
		return field(2, a.words(2, "-"))
	case 2:
		return field(2, "true")
	case 3:
		return join(field(2), field(3, field(4, field(1, field(1, a.name, "-secrets")), field(2, a.words(2, "-")))))
	default:
		return field(2, "http://", a.words(2, "-"), ".", a.team, tenantBlank, ".svc.cluster.local:8080")
	}
}

func (a *application) status() fragment {
	f := field(1, "Running")
	for i, name := range conditions {
		f = join(f, field(2, field(1, name), field(2, "True"), field(3), timestamp(4, a.created+i, versionDigits.part(4+i, 1)), field(5), field(6)))
	}
	host, own := address(podDigits.part(6, 6)), address(podDigits)
	f = join(f, field(3), field(4), field(5, host), field(6, own), timestamp(7, a.created, podDigits))
	for i, c := range a.containers {
		var mounts fragment
		for _, name := range a.volumes {
			mounts = join(mounts, field(12, field(1, name), field(2, mountPath(name)), number(3, 1), field(4, "Disabled")))
		}
		f = join(f, field(8, field(1, c.name), field(2, field(2, timestamp(1, a.created+9, versionDigits.part(10+i, 1)))), field(3),
			number(4, 1), number(5, 0), field(6, c.image), field(7, c.image, "@sha256:", a.hex(64)),
			field(8, "containerd://", versionHex.part(64*(i+1), 64)), number(9, 1), mounts))
	}
	return join(f, field(9, "Guaranteed"), field(12, field(1, own)), field(16, field(1, host)))
}
