package hmetcd

import (
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"math"
	"net"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"

	"github.com/hmetcd/hmetcd/internal/compat/config"
)

const (
	maxMembers = 9
	// layoutFile lies beside the members' data directories, and records how many members there are
	// and on which ports.
	layoutFile = "members"
)

// plan is a member that is ready to start. Its ports are bound already, so nothing else can take
// them before it does.
type plan struct {
	config    *config.Config
	listeners []net.Listener
}

func (o Options) check() error {
	switch {
	case o.Members < 1 || o.Members > maxMembers:
		return fmt.Errorf("cannot run %d members: ask for 1 to %d", o.Members, maxMembers)
	case o.Port < 0 || o.Port > math.MaxUint16+1-2*o.Members:
		return fmt.Errorf("there are not %d ports from %d on", 2*o.Members, o.Port)
	case o.Members > 1 && o.Dir != "" && o.Port == 0:
		return errors.New("members that keep their data must keep their ports: give a port too")
	}
	return nil
}

// plan binds all the members' ports, and makes each member's settings.
func (o Options) plan(dir string) (plans []plan, err error) {
	var listeners []net.Listener
	defer func() {
		if err != nil {
			closeAll(listeners)
		}
	}()
	for i := range 2 * o.Members {
		port := 0
		if o.Port != 0 {
			port = o.Port + i
		}
		l, err := net.Listen("tcp", "127.0.0.1:"+strconv.Itoa(port))
		if err != nil {
			return nil, fmt.Errorf("cannot %w; stop what is using it, or choose another port", err)
		}
		listeners = append(listeners, l)
	}
	var cluster []string
	for i := range o.Members {
		cluster = append(cluster, nameOf(i)+"="+urlOf(listeners[2*i+1]))
	}
	for own := range slices.Chunk(listeners, 2) {
		name := nameOf(len(plans))
		clients := urlOf(own[0])
		peers := urlOf(own[1])
		c, err := o.configure(map[string]string{
			"name": name, "data-dir": filepath.Join(dir, name), "initial-cluster": strings.Join(cluster, ","),
			"listen-client-urls": clients, "advertise-client-urls": clients,
			"listen-peer-urls": peers, "initial-advertise-peer-urls": peers,
		})
		if err != nil {
			return nil, err
		}
		plans = append(plans, plan{c, own})
	}
	return plans, o.checkLayout(dir)
}

// reserved lists further settings that Options.Settings may not have, because they would change a
// member's directories, cluster or log.
var reserved = []string{"wal-dir", "config-file", "initial-cluster-state", "force-new-cluster", "debug"}

// configure returns a member's settings: own, which the cluster chose, and o.Settings.
func (o Options) configure(own map[string]string) (*config.Config, error) {
	for name := range o.Settings {
		if _, taken := own[name]; taken || slices.Contains(reserved, name) || strings.HasPrefix(name, "listen-") || strings.Contains(name, "log") {
			return nil, fmt.Errorf("the setting %q is not for a cluster in one process, which sets its members' names, directories, addresses and log", name)
		}
	}
	maps.Copy(own, o.Settings)
	return config.Parse(own)
}

// checkLayout records the cluster's layout in a new directory, and refuses a directory that has
// another. Members started from that would wait for ever for peers that are not there.
func (o Options) checkLayout(dir string) error {
	layout := "1 member"
	path := filepath.Join(dir, layoutFile)
	if o.Members > 1 {
		layout = fmt.Sprintf("%d members from port %d", o.Members, o.Port)
	}
	switch kept, err := os.ReadFile(path); {
	case errors.Is(err, fs.ErrNotExist) || err == nil && len(kept) == 0:
		return errors.Join(os.MkdirAll(dir, 0o700), os.WriteFile(path, []byte(layout+"\n"), 0o600))
	case err == nil && strings.TrimSpace(string(kept)) != layout:
		return fmt.Errorf("%s holds %q, not %q: ask for that, or use another directory", dir, strings.TrimSpace(string(kept)), layout)
	default:
		return err
	}
}

func nameOf(index int) string { return "m" + strconv.Itoa(index+1) }

func urlOf(l net.Listener) string { return "http://" + l.Addr().String() }

func closeAll(listeners []net.Listener) {
	for _, l := range listeners {
		_ = l.Close() // It may be closed already.
	}
}
