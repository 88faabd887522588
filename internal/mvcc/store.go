package mvcc

import (
	"encoding/binary"
	"fmt"
	"math"
	"slices"
	"sync"
	"sync/atomic"

	"github.com/hmetcd/hmetcd/internal/mvcc/engine"
	"github.com/hmetcd/hmetcd/internal/wire"
)

// Generation is a key space local to one node. Data that arrives by snapshot takes a fresh
// one, because writing it beneath the tombstones of data that was dropped would hide some keys
// and revive others.
type Generation uint64

// FirstGeneration holds the keys that a new cluster starts with.
const FirstGeneration Generation = 1

// These name the Store's own records. The names of its users' records must start with other letters.
const (
	lastGenerationRecord = "G"
	generationPrefix     = "g"
	intentPrefix         = "i"
	damageRecord         = "d"
	format1Record        = "f"
)

// Change indexes and records sort after all generations of keys. If they came first, each
// flushed table would span everything from them to the keys being written, and the engine
// would merge it with all the older tables in between.
const (
	// indexGenerations is added to the generation of a change index.
	indexGenerations Generation = 1 << 62
	// recordSpace holds small named records.
	recordSpace engine.Space = math.MaxUint64
)

// Record is a small named value without versions, such as a region's state. A nil value deletes the record.
type Record struct {
	Name  string
	Value []byte
}

func (r Record) entry() engine.Entry {
	return engine.Entry{Space: recordSpace, Key: []byte(r.Name), Value: r.Value, Deleted: r.Value == nil}
}

// NumberedName is a record name that sorts by n among those with its prefix.
func NumberedName(prefix string, n uint64) string {
	return string(binary.BigEndian.AppendUint64([]byte(prefix), n))
}

// Store is a node's engine, divided into generations, which hold versions of keys, and
// records, which describe them. All regions on the node and its change index share one Store.
// Its methods block, and any goroutine may call them.
type Store struct {
	engine *damageNotingEngine
	// damageRecorded says that the damage record has been written, and so precedes every later record.
	damageRecorded atomic.Bool
	damagedValues  damagedValues
	// written counts the bytes of the versions that were written since the open.
	written atomic.Int64
	// lastOfFormat1 is the last generation that format 1 wrote to, or zero.
	lastOfFormat1 Generation

	// mu guards lastGeneration, and is held while its record is written, so that the record only rises.
	mu             sync.Mutex
	lastGeneration Generation
}

// OpenStore returns the store in an engine. It finishes any SetRecords that a crash interrupted.
func OpenStore(e engine.Engine) (*Store, error) {
	s := &Store{engine: &damageNotingEngine{Engine: e}, lastGeneration: FirstGeneration}
	if err := s.recallDamage(); err != nil {
		return nil, err
	}
	intents, err := s.Records(intentPrefix)
	if err != nil {
		return nil, err
	}
	for _, intent := range intents {
		if err := s.finishIntent(intent); err != nil {
			return nil, fmt.Errorf("finishing an interrupted write to the store: %w", err)
		}
	}
	if err := s.recallLastGeneration(); err != nil {
		return nil, err
	}
	return s, s.recallFormat1()
}

func (s *Store) recallLastGeneration() error {
	last, found, err := s.engine.Get(recordSpace, []byte(lastGenerationRecord), engine.Latest)
	if err != nil || !found {
		return err
	}
	r := wire.NewReader(last.Value)
	s.lastGeneration = Generation(r.Uint())
	return r.Finish()
}

// Records returns the records whose names start with prefix, which is one letter.
func (s *Store) Records(prefix string) (records []Record, err error) {
	names := engine.Range{Space: recordSpace, Start: []byte(prefix), End: []byte{prefix[0] + 1}}
	err = s.engine.Scan(names, engine.Latest, func(e engine.Entry) bool {
		records = append(records, Record{string(e.Key), append([]byte{}, e.Value...)})
		return true
	})
	return records, err
}

// SetRecords writes records atomically: a crash keeps all of them or none. If it keeps them,
// it also keeps every write that returned before the call. The same record must not be in two
// calls at once.
func (s *Store) SetRecords(records ...Record) (engine.Ticket, error) {
	if len(records) <= 1 {
		return s.writeRecords(records)
	}
	// A crash keeps a prefix of what was written. So an intent that lists all the records
	// goes first, and is deleted last. If OpenStore finds one, it writes them again.
	var intent wire.Writer
	for _, r := range records {
		intent.Text(r.Name)
		intent.Bool(r.Value != nil)
		intent.Bytes(r.Value)
	}
	name := intentPrefix + records[0].Name
	return s.writeRecords(slices.Concat([]Record{{name, intent}}, records, []Record{{Name: name}}))
}

func (s *Store) finishIntent(intent Record) error {
	var records []Record
	r := wire.NewReader(intent.Value)
	for r.More() {
		record := Record{Name: r.Text()}
		set := r.Bool()
		if value := r.Bytes(); set {
			record.Value = append([]byte{}, value...)
		}
		records = append(records, record)
	}
	if err := r.Finish(); err != nil {
		return err
	}
	_, err := s.writeRecords(append(records, Record{Name: intent.Name}))
	return err
}

func (s *Store) writeRecords(records []Record) (engine.Ticket, error) {
	if err := s.recordDamage(); err != nil {
		return 0, err
	}
	entries := make([]engine.Entry, len(records))
	for i, r := range records {
		entries[i] = r.entry()
	}
	return s.engine.Write(entries)
}

// NewGeneration returns a generation that holds nothing. Generations lists it until it has
// been erased whole, so that a crash cannot leave data that nobody knows of.
func (s *Store) NewGeneration() (Generation, error) { return s.newGeneration(0) }

func (s *Store) newGeneration(base Generation) (Generation, error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.lastGeneration++
	g := base + s.lastGeneration
	var last, number wire.Writer
	last.Uint(uint64(s.lastGeneration))
	number.Uint(uint64(g))
	_, err := s.writeRecords([]Record{{lastGenerationRecord, last}, {g.recordName(), number}})
	return g, err
}

// Generations lists the generations that may hold data, in ascending order.
func (s *Store) Generations() ([]Generation, error) {
	records, err := s.Records(generationPrefix)
	generations := []Generation{FirstGeneration}
	for _, record := range records {
		generations = append(generations, Generation(wire.NewReader(record.Value).Uint()))
	}
	return generations, err
}

// retire forgets a generation that has been erased.
func (s *Store) retire(g Generation) error {
	_, err := s.SetRecords(Record{Name: g.recordName()})
	return err
}

func (g Generation) recordName() string { return NumberedName(generationPrefix, uint64(g)) }

// Flush returns once every write so far would survive a power cut. It blocks.
func (s *Store) Flush() error { return s.engine.Flush() }
