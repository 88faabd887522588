package check

import (
	"fmt"
	"math/rand/v2"
	"slices"
	"testing"

	pb "go.etcd.io/etcd/api/v3/etcdserverpb"
)

type ops = []*pb.RequestOp

func put(key string) *pb.RequestOp {
	return &pb.RequestOp{Request: &pb.RequestOp_RequestPut{RequestPut: &pb.PutRequest{Key: []byte(key)}}}
}

func del(key, end string) *pb.RequestOp {
	r := &pb.DeleteRangeRequest{Key: []byte(key), RangeEnd: []byte(end)}
	return &pb.RequestOp{Request: &pb.RequestOp_RequestDeleteRange{RequestDeleteRange: r}}
}

func get(key string) *pb.RequestOp {
	return &pb.RequestOp{Request: &pb.RequestOp_RequestRange{RequestRange: &pb.RangeRequest{Key: []byte(key)}}}
}

func nest(success, failure ops) *pb.RequestOp {
	return &pb.RequestOp{Request: &pb.RequestOp_RequestTxn{RequestTxn: &pb.TxnRequest{Success: success, Failure: failure}}}
}

func TestDuplicates(t *testing.T) {
	for name, c := range map[string]struct {
		ops  ops
		want bool
	}{
		"two puts":                       {ops{put("a"), get("a"), put("a")}, true},
		"two deletes":                    {ops{del("a", "c"), del("b", ""), put("c")}, false},
		"a put in a range":               {ops{put("b"), del("a", "c")}, true},
		"a put after a from-key delete":  {ops{del("a", "\x00"), put("z")}, true},
		"a put below a from-key delete":  {ops{del("b", "\x00"), put("a")}, false},
		"a put in a backward range":      {ops{del("c", "a"), put("b")}, false},
		"a key and its successor":        {ops{del("a", ""), put("a\x00")}, false},
		"opposite arms":                  {ops{nest(ops{put("a")}, ops{put("a"), del("b", "")}), put("c")}, false},
		"a put and a delete in opposite": {ops{nest(ops{put("a")}, ops{del("a", "")})}, false},
		"inside a lone nested txn":       {ops{nest(nil, ops{put("a"), put("a")})}, true},
		"a later sibling's delete":       {ops{nest(ops{put("a")}, nil), nest(nil, ops{del("a", "")})}, true},
	} {
		if got := hasDuplicate(c.ops); got != c.want {
			t.Errorf("%s: got %v", name, got)
		}
	}
}

func randomOps(r *rand.Rand, depth int) ops {
	key := func() string { return string(rune('a'+r.IntN(12))) + []string{"", "", "\x00"}[r.IntN(3)] }
	list := make(ops, r.IntN(4))
	for i := range list {
		switch n := r.IntN(12); {
		case n < 4 && depth > 0:
			list[i] = nest(randomOps(r, depth-1), randomOps(r, depth-1))
		case n < 8:
			list[i] = put(key())
		case n < 11:
			list[i] = del(key(), []string{"", "", "\x00", key()}[r.IntN(4)])
		default:
			list[i] = get(key())
		}
	}
	return list
}

// runs lists every sequence of operations that some outcome of the compares would run.
func runs(list ops) []ops {
	all := []ops{nil}
	for _, op := range list {
		tails := []ops{{op}}
		if txn := op.GetRequestTxn(); txn != nil {
			tails = append(runs(txn.Success), runs(txn.Failure)...)
		}
		var longer []ops
		for _, head := range all {
			for _, tail := range tails {
				longer = append(longer, slices.Concat(head, tail))
			}
		}
		all = longer
	}
	return all
}

func writes(op *pb.RequestOp, key string) bool {
	if d := op.GetRequestDeleteRange(); d != nil {
		start, end := string(d.Key), string(d.RangeEnd)
		return end == "" && key == start || key >= start && (end == "\x00" || key < end)
	}
	return string(op.GetRequestPut().GetKey()) == key
}

func rewritesAPut(run ops) bool {
	for i, op := range run {
		for j, other := range run {
			if p := op.GetRequestPut(); p != nil && i != j && writes(other, string(p.Key)) {
				return true
			}
		}
	}
	return false
}

func TestDuplicatesAgreeWithTryingEveryRun(t *testing.T) {
	outcomes := map[bool]int{}
	for seed := range uint64(20000) {
		list := randomOps(rand.New(rand.NewPCG(seed, 0)), 3)
		want := slices.ContainsFunc(runs(list), rewritesAPut)
		if got := hasDuplicate(list); got != want {
			t.Fatalf("seed %d: got %v for %v", seed, got, list)
		}
		outcomes[want]++
	}
	if min(outcomes[true], outcomes[false]) < 2000 {
		t.Fatalf("the generator is lopsided: %v", outcomes)
	}
}

// chain nests depth transactions, each with width puts beside the next one.
func chain(depth, width int, flip bool) ops {
	list := ops{put("innermost")}
	for d := range depth {
		var puts ops
		for w := range width {
			puts = append(puts, put(fmt.Sprint(d, "/", w)))
		}
		if flip {
			list = ops{nest(puts, list)}
		} else {
			list = ops{nest(list, puts)}
		}
	}
	return list
}

// revisits counts the operations that collide withdraws and restores.
func revisits(b branch) (n int) {
	for _, f := range b.forks {
		n += f.smaller.size + revisits(f.smaller) + revisits(f.larger)
	}
	return n
}

func TestDeepNestingCostsLittle(t *testing.T) {
	for _, flip := range []bool{false, true} {
		list := chain(2000, 10, flip)
		if b := newBranch(list, nil); revisits(b) > b.size {
			t.Errorf("%d revisits of %d operations", revisits(b), b.size)
		}
		if hasDuplicate(list) || !hasDuplicate(append(list, del("innermost", ""))) {
			t.Error("wrong answer")
		}
	}
}
