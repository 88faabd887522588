package config

import (
	"errors"
	"fmt"
	"net"
	"net/url"
	"slices"
	"strconv"
	"strings"
)

// URLs is a list of http://host:port, sorted and without repeats.
type URLs []*url.URL

// Strings spells the URLs as etcd does, which member IDs depend on.
func (urls URLs) Strings() []string {
	texts := make([]string, len(urls))
	for i, u := range urls {
		texts[i] = u.String()
	}
	return texts
}

func (urls URLs) String() string { return strings.Join(urls.Strings(), ",") }

// with returns the list with u in it. It may reuse the list's memory.
func (urls URLs) with(u *url.URL) URLs {
	i, found := slices.BinarySearch(urls.Strings(), u.String())
	if found {
		return urls
	}
	return slices.Insert(urls, i, u)
}

// items splits a list at its commas, and forgives spaces and empty items.
func items(list string) (found []string) {
	for item := range strings.SplitSeq(list, ",") {
		if item = strings.TrimSpace(item); item != "" {
			found = append(found, item)
		}
	}
	return found
}

func listenURLs(list string) (URLs, error)     { return parseURLs(list, listenURL) }
func advertisedURLs(list string) (URLs, error) { return parseURLs(list, parseURL) }

// PeerURLs reads a list of the URLs at which other nodes reach a node.
func PeerURLs(list string) (URLs, error) { return advertisedURLs(list) }

// Endpoints reads a list of members' client URLs, which may leave out http://.
func Endpoints(list string) (URLs, error) {
	return parseURLs(list, func(text string) (*url.URL, error) {
		if !strings.Contains(text, "://") {
			text = "http://" + text
		}
		return parseURL(text)
	})
}

func parseURLs(list string, parse func(string) (*url.URL, error)) (urls URLs, err error) {
	for _, item := range items(list) {
		u, err := parse(item)
		if err != nil {
			return nil, err
		}
		urls = urls.with(u)
	}
	if len(urls) == 0 {
		return nil, errors.New("give at least one URL")
	}
	return urls, nil
}

func listenURL(text string) (*url.URL, error) {
	u, err := parseURL(text)
	if err == nil && u.Hostname() != "localhost" && net.ParseIP(u.Hostname()) == nil {
		return nil, fmt.Errorf("cannot listen on the name %q; use an IP address or localhost", u.Hostname())
	}
	return u, err
}

func parseURL(text string) (*url.URL, error) {
	switch scheme, _, _ := strings.Cut(strings.ToLower(text), ":"); scheme {
	case "https":
		return nil, errors.New("TLS is not supported yet; use http://host:port")
	case "unix", "unixs":
		return nil, errors.New("sockets in the file system are not supported yet; use http://host:port")
	}
	u, err := url.Parse(text)
	if err != nil || u.Scheme != "http" || u.Path != "" || !isHostAndPort(u.Host) {
		return nil, fmt.Errorf("write %q as http://host:port, with nothing after the port", text)
	}
	return u, nil
}

func isHostAndPort(text string) bool {
	host, port, err := net.SplitHostPort(text)
	_, portErr := strconv.ParseUint(port, 10, 16)
	return err == nil && portErr == nil && host != ""
}

// reachable follows etcd in not advertising the default, which is localhost,
// for a member that listens on every address.
func reachable(advertised URLs, fallback string, listening URLs, host func() string) URLs {
	if advertised.String() != fallback || listening[0].Hostname() != "0.0.0.0" {
		return advertised
	}
	if h := host(); h != "" {
		return URLs{{Scheme: "http", Host: net.JoinHostPort(h, listening[0].Port())}}
	}
	return advertised
}
