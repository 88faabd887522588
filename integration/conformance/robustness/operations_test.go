package robustness

import (
	"iter"

	"go.etcd.io/etcd/tests/v3/robustness/model"
	"go.etcd.io/etcd/tests/v3/robustness/report"
)

// operations yields every request that the clients recorded, with its response.
// A response whose Error is set leaves open whether the request took effect.
func operations(reports []report.ClientReport) iter.Seq2[model.EtcdRequest, model.MaybeEtcdResponse] {
	return func(yield func(model.EtcdRequest, model.MaybeEtcdResponse) bool) {
		for _, r := range reports {
			for _, op := range r.KeyValue {
				if !yield(op.Input.(model.EtcdRequest), op.Output.(model.MaybeEtcdResponse)) {
					return
				}
			}
		}
	}
}

// watchResponses yields every response that the clients' watches recorded.
func watchResponses(reports []report.ClientReport) iter.Seq[model.WatchResponse] {
	return func(yield func(model.WatchResponse) bool) {
		for _, r := range reports {
			for _, watch := range r.Watch {
				for _, response := range watch.Responses {
					if !yield(response) {
						return
					}
				}
			}
		}
	}
}
