package raftimpl

import (
	"testing"

	"github.com/hmetcd/hmetcd/internal/wire"
	"github.com/hmetcd/hmetcd/internal/wire/wiretest"
)

func FuzzMessage(f *testing.F) {
	var seeds [][]byte
	for kind := range msgWake + 1 {
		m := Message{kind: kind, From: id(1), To: id(2), term: 3, position: Position{4, 3}}
		var w wire.Writer
		m.Encode(&w)
		seeds = append(seeds, w)
	}
	wiretest.Fuzz(f, func(data []byte) error {
		r := wire.NewReader(data)
		DecodeMessage(r, 1, 2)
		return r.Finish()
	}, seeds...)
}
