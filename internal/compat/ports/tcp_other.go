//go:build !linux

package ports

import (
	"net"
	"time"
)

func limitUnacknowledged(net.Conn, time.Duration) error { return nil }
