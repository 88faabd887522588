package harness

import (
	"errors"
	"os"
	"syscall"

	"golang.org/x/sys/unix"
)

// Isolate makes a command start in a network namespace of its own, where it may call RaiseLoopback.
func Isolate(attributes *syscall.SysProcAttr) {
	attributes.Cloneflags |= syscall.CLONE_NEWNET
	if os.Geteuid() != 0 {
		attributes.Cloneflags |= syscall.CLONE_NEWUSER
		attributes.UidMappings = []syscall.SysProcIDMap{{HostID: os.Geteuid(), Size: 1}}
		attributes.GidMappings = []syscall.SysProcIDMap{{HostID: os.Getegid(), Size: 1}}
	}
}

// RaiseLoopback brings up the only interface of a new network namespace.
func RaiseLoopback() error {
	request, err := unix.NewIfreq("lo")
	if err != nil {
		return err
	}
	socket, err := unix.Socket(unix.AF_INET, unix.SOCK_DGRAM|unix.SOCK_CLOEXEC, 0)
	if err != nil {
		return err
	}
	request.SetUint16(unix.IFF_UP)
	return errors.Join(unix.IoctlIfreq(socket, unix.SIOCSIFFLAGS, request), unix.Close(socket))
}

// BindMount makes the node's next starts see the folder source at target, in a mount namespace of their own.
func (m *Member) BindMount(source, target string) {
	m.t.Helper()
	Check(m.t, "making a mount point", errors.Join(os.MkdirAll(source, 0o700), os.MkdirAll(target, 0o700)))
	if m.wrapper == nil {
		m.wrapper = []string{"unshare", "--map-root-user", "--mount"}
	}
	m.wrapper = append(m.wrapper, "sh", "-c", `mount --bind "$0" "$1" && shift && exec "$@"`, source, target)
}

// MayMount reports whether BindMount works for this user.
func MayMount() bool {
	return Program("unshare").Command("--map-root-user", "--mount", "mount", "--bind", os.TempDir(), os.TempDir()).Run() == nil
}
