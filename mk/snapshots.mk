# docs/internals/backups.md describes these targets.

OLD_ETCD ?= $(CURDIR)/bin/debian-etcd/usr/bin

.PHONY: snapshot-large snapshot-old-etcd

snapshot-large:
	HMETCD_SNAPSHOT_MB=$${HMETCD_SNAPSHOT_MB:-1000} $(INTEGRATION_TEST) -timeout=0 -v -run '^TestSnapshotThereAndBack$$' .

snapshot-old-etcd: $(OLD_ETCD)/etcd
	HMETCD_OLD_ETCD=$(abspath $(OLD_ETCD)) $(INTEGRATION_TEST) -v -run 'ThereAndBack|TestImport' .

# Unpacking, unlike installing, starts no service.
$(CURDIR)/bin/debian-etcd/usr/bin/etcd:
	mkdir -p bin/debian-etcd
	cd bin/debian-etcd && apt-get download etcd-server etcd-client && for deb in *.deb; do dpkg -x $$deb .; done
