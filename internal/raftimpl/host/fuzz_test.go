package host

import (
	"testing"

	"github.com/hmetcd/hmetcd/internal/wire/wiretest"
)

func FuzzPacket(f *testing.F) {
	var seeds [][]byte
	for kind := range packetDone + 1 {
		seeds = append(seeds, (&packet{kind: kind, data: []byte("data")}).encode())
	}
	wiretest.Fuzz(f, func(data []byte) error {
		_, err := decodePacket(data)
		return err
	}, seeds...)
}
