package embed

import (
	"context"
	"log/slog"

	"github.com/hmetcd/hmetcd/compat/config"
)

// importEtcdDirectory takes over a data directory that etcdutl has just restored.
func importEtcdDirectory(context.Context, *config.Config, *slog.Logger) error { return nil }
