package config

import (
	"errors"
	"fmt"
	"net"
	"net/url"
	"path"
	"slices"
	"strconv"
	"strings"
)

// URLs is a list of http, https, unix and unixs URLs, sorted and without repeats.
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

func listenURLs(list string) (URLs, error) { return parseURLs(list, listenURL) }

// AdvertisedURLs reads a list of the URLs at which others reach a node.
func AdvertisedURLs(list string) (URLs, error) { return parseURLs(list, ParseURL) }

// optionalListenURLs takes an empty list too.
func optionalListenURLs(list string) (URLs, error) {
	if len(items(list)) == 0 {
		return nil, nil
	}
	return listenURLs(list)
}

// Endpoints reads a list of members' client URLs. One without a scheme is https if secure, and otherwise http.
func Endpoints(list string, secure bool) (URLs, error) {
	return parseURLs(list, func(text string) (*url.URL, error) {
		switch {
		case strings.Contains(text, "://") || strings.HasPrefix(text, "unix:") || strings.HasPrefix(text, "unixs:"):
		case secure:
			text = "https://" + text
		default:
			text = "http://" + text
		}
		return ParseURL(text)
	})
}

// Secure reports whether a URL asks for TLS.
func Secure(u *url.URL) bool { return u.Scheme == "https" || u.Scheme == "unixs" }

// Secure reports whether any of the URLs asks for TLS.
func (urls URLs) Secure() bool { return slices.ContainsFunc(urls, Secure) }

func isUnix(u *url.URL) bool { return u.Scheme == "unix" || u.Scheme == "unixs" }

// Address returns a URL as package net takes it. As in etcd, unix://localhost:2379 is a file of that name.
func Address(u *url.URL) (network, address string) {
	if isUnix(u) {
		return "unix", u.Opaque + u.Host + u.Path
	}
	return "tcp", u.Host
}

// ServerName returns the host that a certificate at a URL must be valid for. As for etcdctl, a socket's is its file's name.
func ServerName(u *url.URL) string {
	_, address := Address(u)
	return (&url.URL{Host: path.Base(address)}).Hostname()
}

// Listenable reports whether a URL names something that can be bound, as a host's name does not.
func Listenable(u *url.URL) bool {
	return isUnix(u) || u.Hostname() == "localhost" || net.ParseIP(u.Hostname()) != nil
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
	u, err := ParseURL(text)
	if err == nil && !Listenable(u) {
		return nil, fmt.Errorf("cannot listen on the name %q; use an IP address or localhost", u.Hostname())
	}
	return u, err
}

// ParseURL reads one URL at which a node can be reached.
func ParseURL(text string) (*url.URL, error) {
	u, err := url.Parse(text)
	if err == nil && isUnix(u) {
		if _, file := Address(u); file == "" {
			return nil, fmt.Errorf("write %q as %s:///path/of/the/socket", text, u.Scheme)
		}
		return u, nil
	}
	if err != nil || (u.Scheme != "http" && u.Scheme != "https") || u.Path != "" || !isHostAndPort(u.Host) {
		return nil, fmt.Errorf("write %q as http://host:port or https://host:port, with nothing after the port", text)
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
