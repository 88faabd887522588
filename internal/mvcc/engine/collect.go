package engine

import (
	"context"
	"errors"
	"fmt"

	"github.com/hmetcd/hmetcd/internal/mvcc/engine/valuefile"
)

// Collect frees the values of versions that were discarded, erased or replaced before the call,
// one value file at a time. Unless thorough is set, it leaves those that cost too much copying.
// It returns about how many bytes of the tables are still needed. Reads and writes go on meanwhile.
func (b *Badger) Collect(ctx context.Context, thorough bool) (neededTables int64, err error) {
	if !b.inUse.TryRLock() {
		return 0, ErrClosed
	}
	defer b.inUse.RUnlock()
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	defer context.AfterFunc(b.closing, cancel)()
	b.reclaiming.Lock()
	defer b.reclaiming.Unlock()

	// Tidying writes, and so would wait for the room that only the rest of this call can make.
	if checkRoom(b.health.dir) == nil {
		err = b.writer.tidySegments()
	}
	for again := true; again && err == nil; {
		neededTables, again, err = b.collectOnce(ctx, thorough)
	}
	if errors.Is(err, context.Canceled) && b.closing.Err() != nil {
		return 0, ErrClosed
	}
	if err != nil {
		b.health.noteDamage(err)
		return 0, fmt.Errorf("collecting values in %s: %w", b.dir, err)
	}
	return neededTables, nil
}

// collectOnce counts the needed values in each file, and chooses files by that. A second survey
// then lists the needed values of those files only, which bounds the memory.
func (b *Badger) collectOnce(ctx context.Context, thorough bool) (neededTables int64, again bool, err error) {
	census, err := b.writer.newCensus()
	if err != nil {
		return 0, false, err
	}
	// A caller that lowers the discard point does so before it writes the versions that need it, so
	// the point that is read after the census holds for all values in it. Both surveys use that point,
	// because the plan sizes its files by what the first one finds.
	discard := b.writer.discardStamp()
	found, err := b.survey(ctx, discard, census.Count)
	if err != nil {
		return 0, false, err
	}
	plan := census.Plan(thorough)
	if plan.Copies() {
		if found, err = b.survey(ctx, discard, plan.Keep); err != nil {
			return 0, false, err
		}
	}
	blobs, err := unwantedBlobs(b.db, found.blobs)
	if err != nil || len(plan.Groups)+len(blobs) == 0 {
		return found.size.bytes, false, err
	}
	if err := b.confirmSurvey(ctx); err != nil {
		return 0, false, err
	}
	if len(blobs) > 0 {
		if err := b.freeBlobs(blobs); err != nil {
			return 0, false, err
		}
	}
	rewritten, err := b.rewrite(ctx, plan.Groups)
	return found.size.bytes, plan.Partial && rewritten == len(plan.Groups), err
}

func (w *writer) newCensus() (*valuefile.Census, error) {
	w.mu.Lock()
	defer w.mu.Unlock()
	if w.err != nil {
		return nil, w.err
	}
	return w.values.NewCensus()
}

// awaitWrite returns once the Write under way, if any, has ended.
func (w *writer) awaitWrite() error {
	w.mu.Lock()
	defer w.mu.Unlock()
	return w.err
}

func (b *Badger) survey(ctx context.Context, discard stamp, wanted func(Ref)) (*survey, error) {
	s := &survey{discard: discard, wanted: wanted, blobs: map[blob]bool{}}
	return s, s.run(ctx, b.reader)
}

// confirmSurvey returns nil only if no record can ever refer to a value that the survey did not find.
// Damage could have hidden a record, so every table must pass its checksums, as those have that were
// compacted meanwhile. And a crash could undo what replaced a record, so that must be flushed.
func (b *Badger) confirmSurvey(ctx context.Context) error {
	if err := b.checkTables(ctx, func(int64) {}); err != nil {
		return err
	}
	if err := b.Damage(); err != nil {
		return err
	}
	// The survey may have seen part of a Write, and Flush covers only those that have ended.
	if err := b.writer.awaitWrite(); err != nil {
		return err
	}
	return b.Flush()
}

// rewrite skips a group that has a value which cannot be read. A later collection will find that mended.
func (b *Badger) rewrite(ctx context.Context, groups []*valuefile.Group) (rewritten int, err error) {
	for _, g := range groups {
		room, err := Room(b.dir)
		if err = errors.Join(err, ctx.Err()); err != nil {
			return rewritten, err
		}
		if g.Bytes > 0 && room < MinRoom+g.Bytes {
			return rewritten, ErrNoRoom
		}
		switch err := b.values.Rewrite(g); {
		case err == nil:
			rewritten++
		case !errors.Is(err, ErrValueDamaged):
			return rewritten, b.valueFailure(err)
		}
	}
	return rewritten, nil
}

// valueFailure fails the engine if err has ended all writing to the value files.
func (b *Badger) valueFailure(err error) error {
	if failure := b.values.Failure(); failure != nil {
		b.health.fail(failure)
		return b.health.failure()
	}
	return valueFileError(err)
}

// Mend implements Engine.
func (b *Badger) Mend(e Entry) error {
	if !b.inUse.TryRLock() {
		return ErrClosed
	}
	defer b.inUse.RUnlock()
	return b.valueFailure(b.values.Mend(e.Ref, ownerOf(&e), e.Value))
}
