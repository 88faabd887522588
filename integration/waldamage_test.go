package integration

import (
	"bytes"
	"encoding/json"
	"os"
	"path/filepath"
	"testing"

	"github.com/hmetcd/hmetcd/integration/harness"
)

const sectorBytes = 512

// lastWrite is a lone member that was killed right after a put, and where the WAL has that value.
type lastWrite struct {
	member   *harness.Member
	segment  string
	contents []byte
	valueAt  int
}

// killAfterAPut returns a WAL whose last write holds the value. The member writes the value again
// when it ships it to its region, soon after the put. Zeros over that write, and any others
// that got in before the kill, make the log what an earlier kill would have left.
func killAfterAPut(t *testing.T, value string) lastWrite {
	m := start(t, 1).Members[0]
	put(t, m, "before", "kept")
	put(t, m, "key", value)
	m.Kill()

	segments, err := filepath.Glob(filepath.Join(m.WALFolder(), "*.wal"))
	harness.Check(t, "listing the WAL", err)
	w := lastWrite{member: m, segment: segments[len(segments)-1]}
	w.contents, err = os.ReadFile(w.segment)
	harness.Check(t, "reading the WAL", err)
	// A piece of the value is enough, and fits between the marks of a sector.
	if w.valueAt = bytes.Index(w.contents, []byte(value[:16])); w.valueAt < 0 {
		t.Fatalf("%s lacks the value", w.segment)
	}
	// The first sector of every write has the log's salt behind its mark.
	const saltAt, saltEnd = 8, 16
	for at := (w.valueAt/sectorBytes + 1) * sectorBytes; at < len(w.contents); at += sectorBytes {
		if bytes.Equal(w.contents[at+saltAt:at+saltEnd], w.contents[saltAt:saltEnd]) {
			clear(w.contents[at:])
			break
		}
	}
	return w
}

func (w lastWrite) save(t *testing.T) {
	harness.Check(t, "writing the WAL", os.WriteFile(w.segment, w.contents, 0o600))
}

func TestAFlippedBitInTheLastWriteIsDamage(t *testing.T) {
	value := string(harness.Noise("acknowledged", 140))
	w := killAfterAPut(t, value)
	w.contents[w.valueAt] ^= 1
	w.save(t)
	wantFailure(t, w.member, w.segment+" is damaged")
	after, err := os.ReadFile(w.segment)
	harness.Check(t, "reading the WAL", err)
	wantEqual(t, "the refused segment is unchanged", bytes.Equal(after, w.contents), true)

	w.contents[w.valueAt] ^= 1
	w.save(t)
	w.member.Restart()
	wantEqual(t, "value once the bit is mended", string(get(t, w.member, "key").GetValue()), value)
}

func TestATornWriteIsCutOffAndLogged(t *testing.T) {
	w := killAfterAPut(t, string(harness.Noise("torn by a power cut", 4200)))
	clear(w.contents[(w.valueAt/sectorBytes+2)*sectorBytes:][:sectorBytes])
	w.save(t)
	w.member.Restart()
	wantEqual(t, "earlier value", string(get(t, w.member, "before").GetValue()), "kept")
	wantEqual(t, "the torn write is gone", get(t, w.member, "key") == nil, true)

	for _, line := range w.member.LogLines() {
		var cut struct {
			Level, File   string
			Offset, Bytes int
		}
		if json.Unmarshal([]byte(line), &cut) == nil && cut.Level == "warn" && cut.File == w.segment &&
			cut.Offset <= w.valueAt && w.valueAt < cut.Offset+cut.Bytes {
			return
		}
	}
	t.Errorf("no warning names the file and the bytes around offset %d", w.valueAt)
}
