package snapshot

import (
	"encoding/binary"
	"errors"
	"fmt"
	"io"
)

// These describe bbolt's layout, which is in the machine's byte order. A page is a header (its ID,
// kind, count of elements and count of overflow pages), followed by elements that point at their
// keys and values. A bucket's value is its root page's ID and a sequence number. If the ID is zero,
// the root page follows inline.
const (
	headerBytes  = 16
	elementBytes = 16
	bucketBytes  = 16

	branchPage    = 1
	leafPage      = 2
	bucketElement = 1
	firstDataPage = 2
)

// pageChecker checks that a database is safe to hand to bbolt, which follows whatever it finds in
// its memory map, even off the end or in circles. bbolt's own Check does the same, on goroutines
// whose panics cannot be recovered.
type pageChecker struct {
	file     io.ReaderAt
	pageSize int64
	// seen has an element for each page of the file, and todo holds the IDs of the pages still to
	// check.
	seen []bool
	todo []uint64
}

// checkPages checks every page that can be reached from the root: that it lies in the file, is
// reached once, and points only inside itself.
func checkPages(file io.ReaderAt, size, pageSize int64, root uint64) error {
	c := pageChecker{file, pageSize, make([]bool, size/pageSize), []uint64{root}}
	for len(c.todo) > 0 {
		id := c.todo[len(c.todo)-1]
		c.todo = c.todo[:len(c.todo)-1]
		if err := c.checkPage(id); err != nil {
			return fmt.Errorf("page %d %w", id, err)
		}
	}
	return nil
}

var (
	errPageBounds = errors.New("points outside itself or the file")
	errPageHeader = errors.New("has a wrong header")
)

func (c *pageChecker) read(at, size int64) ([]byte, error) {
	data := make([]byte, size)
	if _, err := c.file.ReadAt(data, at); err != nil {
		return nil, fmt.Errorf("cannot be read: %w", err)
	}
	return data, nil
}

func (c *pageChecker) checkPage(id uint64) error {
	if id < firstDataPage || id >= uint64(len(c.seen)) {
		return errors.New("is outside the file")
	}
	start := int64(id) * c.pageSize
	header, err := c.read(start, headerBytes)
	if err != nil {
		return err
	}
	pages := 1 + uint64(binary.NativeEndian.Uint32(header[12:]))
	if binary.NativeEndian.Uint64(header) != id || id+pages > uint64(len(c.seen)) {
		return errPageHeader
	}
	for i := id; i < id+pages; i++ {
		if c.seen[i] {
			return errors.New("is used twice")
		}
		c.seen[i] = true
	}
	return c.checkElements(header, start, start+int64(pages)*c.pageSize, false)
}

// checkElements checks the elements of the page at the offsets [start, end), and queues the pages
// that they lead to. inline says that the page is inside a bucket's value.
func (c *pageChecker) checkElements(header []byte, start, end int64, inline bool) error {
	kind := binary.NativeEndian.Uint16(header[8:])
	count := int64(binary.NativeEndian.Uint16(header[10:]))
	if kind != leafPage && (kind != branchPage || count == 0 || inline) || start+headerBytes+count*elementBytes > end {
		return errPageHeader
	}
	elements, err := c.read(start+headerBytes, count*elementBytes)
	for i := int64(0); i < count && err == nil; i++ {
		element := elements[i*elementBytes:]
		at := start + headerBytes + i*elementBytes
		// A branch element's 32-bit words are the key's offset and size, and then a page ID in two
		// more. A leaf element's are flags, the key's offset, the key's size and the value's size.
		word := func(n int) int64 { return int64(binary.NativeEndian.Uint32(element[4*n:])) }
		switch {
		case kind == branchPage && at+word(0)+word(1) <= end:
			c.todo = append(c.todo, binary.NativeEndian.Uint64(element[8:]))
		case kind == branchPage || word(2) == 0 || at+word(1)+word(2)+word(3) > end:
			err = errPageBounds
		case word(0)&bucketElement != 0 && inline:
			err = errPageHeader
		case word(0)&bucketElement != 0:
			err = c.checkBucket(at+word(1)+word(2), word(3))
		}
	}
	return err
}

func (c *pageChecker) checkBucket(start, size int64) error {
	data, err := c.read(start, min(size, bucketBytes+headerBytes))
	switch {
	case err != nil:
		return err
	case size >= bucketBytes && binary.NativeEndian.Uint64(data) != 0:
		c.todo = append(c.todo, binary.NativeEndian.Uint64(data))
		return nil
	case size < bucketBytes+headerBytes:
		return errPageBounds
	}
	return c.checkElements(data[bucketBytes:], start+bucketBytes, start+size, true)
}
