package harness

import (
	"fmt"
	"math/rand/v2"
	"net"
	"syscall"
)

// The ports lie below those the kernel hands out, so no outgoing connection can take one
// while its member is down.
const (
	firstPort    = 12000
	portCount    = 18000
	portAttempts = 1000
)

// ReserveAddress returns a free loopback TCP address that no other user of this package, in any
// process, gets until the test ends. The UDP port of the same number is the lock.
func ReserveAddress(t T) string {
	t.Helper()
	for range portAttempts {
		address := fmt.Sprintf("127.0.0.1:%d", firstPort+rand.IntN(portCount))
		lock, err := net.ListenPacket("udp", address)
		if err != nil {
			continue
		}
		if canListen(address) {
			t.Cleanup(func() { _ = lock.Close() })
			return address
		}
		_ = lock.Close()
	}
	t.Fatalf("found no free loopback port in %d attempts", portAttempts)
	return ""
}

func canListen(address string) bool {
	// A child forked now would hold the listener open until it had started its program.
	syscall.ForkLock.RLock()
	defer syscall.ForkLock.RUnlock()
	listener, err := net.Listen("tcp", address)
	return err == nil && listener.Close() == nil
}
