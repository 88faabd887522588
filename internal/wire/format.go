package wire

// Format numbers the set of encodings that a cluster may use in its logs and
// messages. A later format only adds to the one before, and nothing that it
// adds is used until the journal has recorded that every node can read it.
type Format uint64

// The formats. docs/internals/formats.md says what each adds.
const (
	Format1 Format = 1 + iota
	Format2

	// LatestFormat is the newest that this build can read.
	LatestFormat = Format2
)
