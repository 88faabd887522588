package robustness

import (
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"testing"
	"time"

	"github.com/anishathalye/porcupine"
	"go.etcd.io/etcd/tests/v3/robustness/report"
	"go.etcd.io/etcd/tests/v3/robustness/validate"
	"go.uber.org/zap"

	"github.com/hmetcd/hmetcd/integration/harness"
)

// linearizationTimeout is what etcd's own tests allow. A search that reaches it fails the round.
const linearizationTimeout = 5 * time.Minute

// evidence runs etcd's validation, and owns the directory that explains a failure.
type evidence struct {
	t      *testing.T
	dir    string
	config validate.Config
	logger *zap.Logger
	// valid stays false if the round ends early or the validation panics.
	valid bool
}

func newEvidence(t *testing.T, s scenario) *evidence {
	dir, err := os.MkdirTemp("", "hmetcd-robustness-") //nolint:usetesting // The report of a failure must outlive the test.
	harness.Check(t, "making a directory for the report", err)
	logging := zap.NewProductionConfig()
	logging.OutputPaths, logging.DisableStacktrace = []string{filepath.Join(dir, "validation.log")}, true
	logger, err := logging.Build()
	harness.Check(t, "opening the validation's log", err)
	return &evidence{t: t, dir: dir, logger: logger, config: validate.Config{ExpectRevisionUnique: s.traffic.ExpectUniqueRevision()}}
}

func (e *evidence) validate(reports []report.ClientReport, h *history) {
	encoded, err := json.Marshal(h.persisted())
	harness.Check(e.t, "encoding the history", err)
	harness.Check(e.t, "saving the history", os.WriteFile(filepath.Join(e.dir, "history.json"), encoded, 0o600))

	began := time.Now()
	result := validate.ValidateAndReturnVisualize(e.logger, e.config, h.withoutIdleFailures(reports), h.persisted(), linearizationTimeout)
	if err := requireSuccess(result); err != nil {
		e.t.Error(err)
	} else {
		e.t.Logf("the linearization, watch and serializable checks passed in %v", time.Since(began).Round(time.Millisecond))
	}
	if l := result.Linearization; l.Status == validate.Failure {
		harness.Check(e.t, "drawing the operations", porcupine.VisualizePath(l.Model, l.Info, filepath.Join(e.dir, "linearization.html")))
	}
	e.valid = !e.t.Failed()
}

// requireSuccess is stricter than the result's own Error method, which accepts a check that was skipped.
// The planted bugs look for these messages.
func requireSuccess(result validate.RobustnessResult) error {
	check := func(name string, r validate.Result) error {
		switch r.Status {
		case validate.Success:
			return nil
		case validate.Unknown:
			return fmt.Errorf("etcd's %s check did not run", name)
		default:
			return fmt.Errorf("etcd's %s check reports %v", name, r)
		}
	}
	return errors.Join(check("assumptions", result.Assumptions), check("linearization", result.Linearization.Result),
		check("watch", result.Watch), check("serializable", result.Serializable))
}

// keepUnlessValid saves the clients' reports in etcd's format, or removes the directory of a round that passed.
func (e *evidence) keepUnlessValid(reports []report.ClientReport) {
	if e.valid {
		harness.Check(e.t, "removing the report", os.RemoveAll(e.dir))
		return
	}
	e.t.Logf("the report is kept in %s", e.dir)
	saved, err := report.NewTestReport(e.logger, filepath.Join(e.dir, "clients"), nil, &report.TrafficDetail{ExpectUniqueRevision: e.config.ExpectRevisionUnique})
	harness.Check(e.t, "making the report", err)
	saved.SetClientReports(reports)
	harness.Check(e.t, "saving the report", saved.SaveEtcdData())
}
