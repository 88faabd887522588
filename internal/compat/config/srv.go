package config

import (
	"context"
	"errors"
	"net"
	"net/url"
	"slices"
	"strconv"
	"strings"
)

// resolver is the part of net.Resolver that finds the first members.
type resolver interface {
	LookupHost(ctx context.Context, host string) ([]string, error)
	LookupSRV(ctx context.Context, service, proto, name string) (string, []*net.SRV, error)
}

// discover returns the members that the domain's SRV records list. The records hold no names, so
// each other member is named by its URL until it starts and publishes its own name.
func (c *Config) discover(ctx context.Context, r resolver) (map[string]URLs, error) {
	found, err := c.lookUpPeers(ctx, r)
	if err != nil {
		return nil, err
	}
	members := map[string]URLs{}
	for _, u := range found {
		name := u.String()
		if slices.ContainsFunc(c.AdvertisePeerURLs, func(own *url.URL) bool {
			return own.Scheme == u.Scheme && sameAddresses(ctx, URLs{own}, URLs{u}, r)
		}) {
			name = c.Name
		}
		members[name] = members[name].with(u)
	}
	if members[c.Name] == nil {
		return nil, errorf("the SRV records of %q list %s, and none of those is --initial-advertise-peer-urls (%s); add a record or change the flag",
			c.SRVDomain, found, c.AdvertisePeerURLs)
	}
	return members, nil
}

func (c *Config) lookUpPeers(ctx context.Context, r resolver) (found URLs, err error) {
	ctx, cancel := context.WithTimeout(ctx, 2*resolveTimeout)
	defer cancel()
	var asked []string
	for _, kind := range []struct{ service, scheme string }{{"etcd-server-ssl", "https"}, {"etcd-server", "http"}} {
		if c.SRVName != "" {
			kind.service += "-" + c.SRVName
		}
		asked = append(asked, "_"+kind.service+"._tcp."+c.SRVDomain)
		_, records, err := r.LookupSRV(ctx, kind.service, "tcp", c.SRVDomain)
		// Any failure but "not found" is fatal, because members that saw different parts of the
		// list would found different clusters.
		if dns, ok := errors.AsType[*net.DNSError](err); err != nil && (!ok || !dns.IsNotFound) {
			return nil, errorf("--discovery-srv: %v", err)
		}
		for _, record := range records {
			host := net.JoinHostPort(strings.TrimSuffix(record.Target, "."), strconv.Itoa(int(record.Port)))
			found = found.with(&url.URL{Scheme: kind.scheme, Host: host})
		}
	}
	if len(found) == 0 {
		return nil, errorf("--discovery-srv: there are no SRV records for %s", strings.Join(asked, " or "))
	}
	return found, nil
}
