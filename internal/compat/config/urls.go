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

// Strings spells the URLs exactly as etcd does, because member IDs are computed from that text.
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

// items splits a list at its commas, trims spaces and drops empty items.
func items(list string) (found []string) {
	for item := range strings.SplitSeq(list, ",") {
		item = strings.TrimSpace(item)
		if item != "" {
			found = append(found, item)
		}
	}
	return found
}

func listenURLs(list string) (URLs, error) { return parseURLs(list, listenURL) }

// AdvertisedURLs reads a list of the URLs at which others reach a node.
func AdvertisedURLs(list string) (URLs, error) { return parseURLs(list, ParseURL) }

// optionalListenURLs is listenURLs for a list that may be empty.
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

// Address returns a URL's network and address as package net takes them. As in etcd,
// unix://localhost:2379 is a socket file named localhost:2379.
func Address(u *url.URL) (network, address string) {
	if isUnix(u) {
		return "unix", u.Opaque + u.Host + u.Path
	}
	return "tcp", u.Host
}

// ServerName returns the host that the certificate at a URL must be valid for. As in etcdctl, for a
// Unix socket that is the name of its file.
func ServerName(u *url.URL) string {
	_, address := Address(u)
	return (&url.URL{Host: path.Base(address)}).Hostname()
}

// Listenable reports whether a URL can be listened on: it names a Unix socket, an IP address or
// localhost, and not another host name.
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

// replaceLocalhost returns the URLs to advertise. If they were left at their default, which is
// localhost, and the member listens on 0.0.0.0, it advertises the machine's own address instead, as
// etcd does.
func replaceLocalhost(advertised URLs, defaultText string, listening URLs, host func() string) URLs {
	if advertised.String() != defaultText || listening[0].Hostname() != "0.0.0.0" {
		return advertised
	}
	if h := host(); h != "" {
		return URLs{{Scheme: "http", Host: net.JoinHostPort(h, listening[0].Port())}}
	}
	return advertised
}
