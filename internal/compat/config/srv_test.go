package config

import (
	"fmt"
	"net"
	"testing"
)

var domain = zone{
	hosts: map[string][]string{"a.example": {"192.0.2.1"}, "b.example": {"192.0.2.2"}},
	records: map[string][]*net.SRV{
		"_etcd-server-ssl._tcp.example":      {{Target: "b.example.", Port: 2}, {Target: "a.example.", Port: 1}},
		"_etcd-server._tcp.example":          {{Target: "unborn.example.", Port: 3}},
		"_etcd-server-x._tcp.example":        {{Target: "a.example.", Port: 4}},
		"_etcd-server-half._tcp.example":     {{Target: "a.example.", Port: 1}},
		"_etcd-server-ssl-half._tcp.example": nil,
	},
}

func TestSRVRecordsFoundTheSameClusterAsTheirList(t *testing.T) {
	const list = "--initial-cluster=a=https://a.example:1,b=https://b.example:2,c=http://unborn.example:3"
	for name, own := range map[string]string{"a": "https://192.0.2.1:1", "b": "https://b.example:2", "c": "http://unborn.example:3"} {
		args := []string{"--name=" + name, "--initial-advertise-peer-urls=" + own}
		got, err := mustParse(t, append(args, "--discovery-srv=example")...).bootstrap(t.Context(), domain)
		want, wantErr := mustParse(t, append(args, list)...).bootstrap(t.Context(), domain)
		if err != nil || wantErr != nil || got.Cluster != want.Cluster || got.Node != want.Node || len(got.Peers) != 3 {
			t.Errorf("%s: got %+v, %v; want %+v, %v", name, got, err, want, wantErr)
		}
	}
	id, err := mustParse(t, "--name=a", "--initial-advertise-peer-urls=http://a.example:4", "--discovery-srv=example", "--discovery-srv-name=x").bootstrap(t.Context(), domain)
	if got := fmt.Sprint(id.Peers); err != nil || got != fmt.Sprintf("[{%v a [http://a.example:4]}]", id.Node) {
		t.Errorf("got %s, %v", got, err)
	}
}

func TestBadSRVRecords(t *testing.T) {
	for suffix, want := range map[string]string{
		"":     "none of those is --initial-advertise-peer-urls (http://a.example:1)",
		"y":    "no SRV records for _etcd-server-ssl-y._tcp.example or _etcd-server-y._tcp.example",
		"half": "server misbehaving",
	} {
		c := mustParse(t, "--initial-advertise-peer-urls=http://a.example:1", "--discovery-srv=example", "--discovery-srv-name="+suffix)
		_, err := c.bootstrap(t.Context(), domain)
		wantRefusal(t, suffix, err, want)
	}
}
