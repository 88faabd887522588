package admission

import (
	"context"
	"runtime"
	"testing"
	"weak"
)

func TestASendTrackerKeepsNothingOfItsCall(t *testing.T) {
	type connectionKey struct{}
	connection := new([1 << 10]byte)
	left := weak.Make(connection)
	ctx, reservation := New(divide(0, 0)).ForCall(context.WithValue(t.Context(), connectionKey{}, connection))
	if err := reservation.Run(ctx, func() error { return reservation.Use(0, 2*Small) }); err != nil {
		t.Fatal(err)
	}
	tracker := reservation.TrackSend(func() {}, reservation.Release)
	runtime.GC()
	if left.Value() != nil {
		t.Error("the connection, and so the message, can be reached from the tracker")
	}
	tracker.Finish()
}
