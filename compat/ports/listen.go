package ports

import (
	"context"
	"errors"
	"fmt"
	"net"
	"syscall"

	"github.com/hmetcd/hmetcd/compat/config"
)

type listeners []net.Listener

// listen binds all of a flag's URLs or none.
func listen(ctx context.Context, flag string, urls config.URLs) (listeners, error) {
	var bound listeners
	for _, u := range urls {
		l, err := new(net.ListenConfig).Listen(ctx, "tcp", u.Host)
		if err != nil {
			bound.close()
			remedy := "change"
			if errors.Is(err, syscall.EADDRINUSE) {
				remedy = "stop what is using it or change"
			}
			return nil, fmt.Errorf("cannot %w; %s %s", err, remedy, flag)
		}
		bound = append(bound, l)
	}
	return bound, nil
}

func (ls listeners) close() {
	for _, l := range ls {
		_ = l.Close() // Whoever served on it has closed it already.
	}
}
