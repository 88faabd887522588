package backup

import (
	"crypto/sha256"
	"encoding/binary"
	"hash"

	"google.golang.org/protobuf/proto"

	"github.com/hmetcd/hmetcd/internal/mvcc"
	"github.com/hmetcd/hmetcd/internal/wire"
)

// digest hashes everything that a restore keeps of a Source. The new cluster's ID is taken from it.
type digest struct {
	hash hash.Hash
	// next is the encoded bytes that have yet to be hashed.
	next wire.Writer
}

func newDigest(cluster uint64, c Contents) (*digest, error) {
	d := &digest{hash: sha256.New()}
	w := &d.next
	w.Uint(cluster)
	c.Revision.Encode(w)
	c.Compacted.Encode(w)
	w.Count(len(c.Leases))
	for _, l := range c.Leases {
		w.Int(int64(l.ID))
		w.Int(l.TTL)
	}
	w.Count(len(c.Alarms))
	for _, a := range c.Alarms {
		w.Uint(uint64(a.Member))
		w.Int(int64(a.Type))
	}
	w.Bool(c.Auth.Enabled)
	w.Uint(c.Auth.Revision)
	if err := appendMessages(w, c.Auth.Users); err != nil {
		return nil, err
	}
	err := appendMessages(w, c.Auth.Roles)
	d.flush()
	return d, err
}

func appendMessages[M proto.Message](w *wire.Writer, messages []M) error {
	w.Count(len(messages))
	for _, m := range messages {
		data, err := proto.MarshalOptions{Deterministic: true}.Marshal(m)
		if err != nil {
			return err
		}
		w.Bytes(data)
	}
	return nil
}

func (d *digest) add(c mvcc.Change) error {
	for i := range c.Writes {
		if err := c.Writes[i].EncodePlain(&d.next); err != nil {
			return err
		}
		d.flush()
	}
	return nil
}

func (d *digest) flush() {
	d.hash.Write(d.next)
	d.next = d.next[:0]
}

func (d *digest) cluster() uint64 { return binary.BigEndian.Uint64(d.hash.Sum(nil)) }
