package multiregion

import "github.com/hmetcd/hmetcd/internal/wire"

func encodeList[T any](w *wire.Writer, list []T, encode func(T, *wire.Writer)) {
	w.Count(len(list))
	for _, item := range list {
		encode(item, w)
	}
}

func decodeList[T any](r *wire.Reader, decode func(*wire.Reader) T) (list []T) {
	for n := r.Count(); n > 0 && !r.Failed(); n-- {
		list = append(list, decode(r))
	}
	return list
}
