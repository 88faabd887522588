package config

import (
	"cmp"
	"context"
	"crypto/sha1"
	"encoding/binary"
	"fmt"
	"maps"
	"net"
	"net/netip"
	"slices"
	"strings"
	"time"

	"github.com/hmetcd/hmetcd/internal/etcdserver/datadir"
	"github.com/hmetcd/hmetcd/internal/raftimpl"
)

// resolveTimeout bounds the DNS lookups that compare URLs. It is short because a restart waits for
// them too, though it does not need them.
const resolveTimeout = 5 * time.Second

// settleInitialCluster makes the default --initial-cluster use the member's name, as etcd does, and
// clears it if SRV records are to list the members.
func (d *draft) settleInitialCluster() error {
	switch unset := d.InitialCluster == defaultCluster || d.InitialCluster == ""; {
	case d.SRVDomain != "" && !unset:
		return errorf("both %s and %s name the first members; leave one out", d.given.origin("initial-cluster"), d.given.origin("discovery-srv"))
	case d.SRVDomain != "":
		d.InitialCluster = ""
	case d.Name != defaultName && d.InitialCluster == defaultCluster:
		d.InitialCluster = d.singleMemberCluster()
	}
	return nil
}

// Bootstrap returns the identity that the settings give a new data directory, with the member and
// cluster IDs that etcd would choose. It may query DNS. It fails with an *Error, which the caller
// should ignore unless the directory is new.
func (c *Config) Bootstrap(ctx context.Context) (datadir.Identity, error) {
	return c.bootstrap(ctx, net.DefaultResolver)
}

func (c *Config) bootstrap(ctx context.Context, r resolver) (datadir.Identity, error) {
	if c.given["discovery-endpoints"].text != "" {
		return datadir.Identity{}, errorf("%s cannot find the first members: %s", c.given.origin("discovery-endpoints"), noDiscovery)
	}
	find := c.listedMembers
	if c.SRVDomain != "" {
		find = c.discover
	}
	members, err := find(ctx, r)
	if err != nil {
		return datadir.Identity{}, err
	}
	id := datadir.Identity{Name: c.Name, Node: memberID(members[c.Name], c.Token)}
	for name, urls := range members {
		id.Peers = append(id.Peers, datadir.Peer{ID: memberID(urls, c.Token), Name: name, URLs: urls.Strings()})
	}
	slices.SortFunc(id.Peers, func(a, b datadir.Peer) int { return cmp.Compare(a.ID, b.ID) })
	var ids []byte
	for _, p := range id.Peers {
		ids = binary.BigEndian.AppendUint64(ids, uint64(p.ID))
	}
	id.Cluster = digest(ids)
	return id, nil
}

// listedMembers returns the peer URLs of each member in --initial-cluster, and checks that this
// member is among them.
func (c *Config) listedMembers(ctx context.Context, r resolver) (map[string]URLs, error) {
	if strings.ContainsAny(c.Name, ",=") || c.Name != strings.TrimSpace(c.Name) {
		return nil, errorf("invalid %s %q: a new member's name can have no comma, no equals sign and no space at either end", c.given.origin("name"), c.Name)
	}
	list := c.given.source("initial-cluster")
	members, err := parseCluster(c.InitialCluster)
	if err != nil {
		return nil, errorf("invalid %s: %v", list, err)
	}
	own, ok := members[c.Name]
	if !ok {
		return nil, errorf("%s has no member named %q; add %q to it or change %s", list, c.Name, c.singleMemberCluster(), c.given.source("name"))
	}
	switch advertised := c.given.source("initial-advertise-peer-urls"); {
	case c.Existing || sameAddresses(ctx, own, c.AdvertisePeerURLs, r):
	case !c.given.has("initial-cluster"):
		return nil, errorf("%s is %s, so a member without a name of its own needs the list of first members; give --name, or --initial-cluster %s",
			advertised, c.AdvertisePeerURLs, c.singleMemberCluster())
	default:
		return nil, errorf("%s gives %q the URLs %s, but %s is %s; make them the same", list, c.Name, own, advertised, c.AdvertisePeerURLs)
	}
	return members, nil
}

// memberID computes a first member's ID as etcd does.
func memberID(urls URLs, token string) raftimpl.NodeID {
	return raftimpl.NodeID(digest([]byte(strings.Join(urls.Strings(), "") + token)))
}

func digest(data []byte) uint64 {
	sum := sha1.Sum(data)
	return binary.BigEndian.Uint64(sum[:])
}

// singleMemberCluster returns the --initial-cluster that lists only this member.
func (c *Config) singleMemberCluster() string {
	return c.Name + "=" + strings.Join(c.AdvertisePeerURLs.Strings(), ","+c.Name+"=")
}

// parseCluster reads name=URL,... into each member's URLs. A name is repeated for each of its URLs.
func parseCluster(list string) (map[string]URLs, error) {
	members := map[string]URLs{}
	seen := map[string]bool{}
	for _, item := range items(list) {
		name, text, ok := strings.Cut(item, "=")
		name = strings.TrimSpace(name)
		if !ok || name == "" {
			return nil, fmt.Errorf("write the item %q as name=http://host:port", item)
		}
		u, err := ParseURL(strings.TrimSpace(text))
		if err != nil {
			return nil, fmt.Errorf("in the item %q, %w", item, err)
		}
		if seen[u.String()] {
			return nil, fmt.Errorf("it lists %s twice; give each member URLs of its own", u)
		}
		seen[u.String()] = true
		members[name] = members[name].with(u)
	}
	return members, nil
}

// sameAddresses reports whether two lists of URLs reach the same addresses. A host's name in one
// may stand for its IP address in the other.
func sameAddresses(ctx context.Context, a, b URLs, r resolver) bool {
	if a.String() == b.String() {
		return true
	}
	ctx, cancel := context.WithTimeout(ctx, resolveTimeout)
	defer cancel()
	resolve := func(urls URLs) map[string]bool {
		found := map[string]bool{}
		for _, u := range urls {
			if isUnix(u) {
				found[u.String()] = true
			} else {
				found[net.JoinHostPort(address(ctx, u.Hostname(), r), u.Port())] = true
			}
		}
		return found
	}
	return maps.Equal(resolve(a), resolve(b))
}

// address resolves a host. It returns the lowest of its addresses, because DNS gives them in any
// order, or the host itself if it has none.
func address(ctx context.Context, host string, r resolver) string {
	if ip, err := netip.ParseAddr(host); err == nil {
		return ip.String()
	}
	if addrs, err := r.LookupHost(ctx, host); err == nil && len(addrs) > 0 {
		return slices.Min(addrs)
	}
	return host
}
