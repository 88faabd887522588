package ports

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"net"
	"os"
	"slices"
	"syscall"

	"golang.org/x/sys/unix"

	"github.com/hmetcd/hmetcd/internal/compat/config"
)

// bind gives each address of a group one socket. An http and an https URL of the same group may
// share it, but two groups may not.
func (p *Ports) bind(ctx context.Context, c *config.Config, g urlGroup) error {
	others := len(p.sockets)
	for _, u := range g.urls {
		network, address := config.Address(u)
		i := slices.IndexFunc(p.sockets, func(s *socket) bool { return s.address == address })
		if anyPort := network == "tcp" && u.Port() == "0"; i < 0 || anyPort {
			l, err := p.listen(ctx, network, address, c.SocketReusePort)
			if err != nil {
				remedy := "change"
				if errors.Is(err, syscall.EADDRINUSE) {
					remedy = "stop what is using it or change"
				}
				return fmt.Errorf("cannot %w; %s %s", err, remedy, g.flag)
			}
			i = len(p.sockets)
			p.sockets = append(p.sockets, newSocket(l, address, g))
		} else if i < others {
			return fmt.Errorf("both %s and %s name %s; change one", p.sockets[i].flag, g.flag, address)
		}
		s := p.sockets[i]
		s.secure = s.secure || config.Secure(u)
		s.plain = s.plain || !config.Secure(u)
	}
	return nil
}

// listen binds an address, unless the caller of Open has. It need not act on
// --socket-reuse-address, since Go always sets SO_REUSEADDR.
func (p *Ports) listen(ctx context.Context, network, address string, reusePort bool) (net.Listener, error) {
	if i := slices.IndexFunc(p.bound, func(l net.Listener) bool { return l.Addr().String() == address }); i >= 0 {
		return p.bound[i], nil
	}
	var lc net.ListenConfig
	if network == "unix" {
		removeIfStale(ctx, address)
	} else if reusePort {
		lc.Control = func(_, _ string, raw syscall.RawConn) (err error) {
			failed := raw.Control(func(fd uintptr) { err = unix.SetsockoptInt(int(fd), unix.SOL_SOCKET, unix.SO_REUSEPORT, 1) })
			return errors.Join(failed, err)
		}
	}
	return lc.Listen(ctx, network, address)
}

// removeIfStale removes a Unix socket that a killed process left behind. It leaves a socket that is
// in use, and any other kind of file.
func removeIfStale(ctx context.Context, path string) {
	if info, err := os.Lstat(path); err != nil || info.Mode().Type() != fs.ModeSocket {
		return
	}
	conn, err := new(net.Dialer).DialContext(ctx, "unix", path)
	if err == nil {
		_ = conn.Close()
	} else if errors.Is(err, syscall.ECONNREFUSED) {
		_ = os.Remove(path) // If this fails, so does the bind, which reports it.
	}
}
