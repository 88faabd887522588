package config

import (
	"net"
	"os"
	"strings"
)

// defaultHost returns this machine's IPv4 address on its default route, or ""
// if it has none or is not Linux.
func defaultHost() string {
	routes, err := os.ReadFile("/proc/net/route")
	if err != nil {
		return ""
	}
	link, err := net.InterfaceByName(defaultInterface(string(routes)))
	if err != nil {
		return ""
	}
	addrs, _ := link.Addrs() // An error leaves none.
	for _, addr := range addrs {
		if n, ok := addr.(*net.IPNet); ok && n.IP.To4() != nil {
			return n.IP.String()
		}
	}
	return ""
}

// defaultInterface returns the interface of the default route, given the text of /proc/net/route.
// It takes the first match, since the kernel lists the preferred route first.
func defaultInterface(routes string) string {
	const name, destination, mask = 0, 1, 7
	for line := range strings.Lines(routes) {
		if f := strings.Fields(line); len(f) > mask && f[destination] == "00000000" && f[mask] == "00000000" {
			return f[name]
		}
	}
	return ""
}
