version: "2"

linters:
  default: standard
  enable:
    - bodyclose
    - copyloopvar
    - depguard
    - errorlint
    - forbidigo
    - misspell
    - nilerr
    - nolintlint
    - revive
    - unconvert
    - usetesting
    - wastedassign
  settings:
    nolintlint:
      require-explanation: true
      require-specific: true
    depguard:
      # docs/architecture.md has the order of imports. Each rule names one level, and the files beneath it that may not import it.
      rules:
        product:
          files: ["!**/integration/**"]
          deny:
            - { pkg: go.etcd.io/etcd/server, desc: the server is our own }
            - { pkg: go.etcd.io/raft, desc: Raft is our own }
        simulation:
          files: ["!$test", "!**/internal/sim/**", "!**/*test/*.go"]
          deny:
            - { pkg: github.com/hmetcd/hmetcd/internal/sim, desc: only tests use the doubles }
            - { pkg: github.com/hmetcd/hmetcd/internal/expect, desc: only tests use the assertions }
        root:
          files: ["**/internal/**", "!**/cmd/hmetcd/**"]
          deny:
            - { pkg: github.com/hmetcd/hmetcd$, desc: imports point down }
        server:
          files: ["**/internal/{statuspage,regionservice,memberconn,compat,etcdserver,multiregion,mvcc,raftimpl,admission,channel,disk,display,loop,trace,wire}/**"]
          deny:
            - { pkg: github.com/hmetcd/hmetcd/internal/server, desc: imports point down }
        additions:
          files: ["**/internal/{compat,etcdserver,multiregion,mvcc,raftimpl,admission,channel,disk,display,loop,trace,wire}/**"]
          deny:
            - { pkg: github.com/hmetcd/hmetcd/internal/statuspage, desc: imports point down }
            - { pkg: github.com/hmetcd/hmetcd/internal/regionservice, desc: imports point down }
            - { pkg: github.com/hmetcd/hmetcd/internal/memberconn, desc: imports point down }
        compat:
          files: ["**/internal/{etcdserver,multiregion,mvcc,raftimpl,admission,channel,disk,display,loop,trace,wire}/**"]
          deny:
            - { pkg: github.com/hmetcd/hmetcd/internal/compat, desc: imports point down }
        etcdserver:
          files: ["**/internal/{multiregion,mvcc,raftimpl,admission,channel,disk,display,loop,trace,wire}/**"]
          deny:
            - { pkg: github.com/hmetcd/hmetcd/internal/etcdserver, desc: imports point down }
        multiregion:
          files: ["**/internal/{mvcc,raftimpl,admission,channel,disk,display,loop,trace,wire}/**"]
          deny:
            - { pkg: github.com/hmetcd/hmetcd/internal/multiregion, desc: imports point down }
        mvcc:
          files: ["**/internal/{raftimpl,admission,channel,disk,display,loop,trace,wire}/**"]
          deny:
            - { pkg: github.com/hmetcd/hmetcd/internal/mvcc, desc: imports point down }
        raftimpl:
          files: ["**/internal/{admission,channel,disk,display,loop,trace,wire}/**"]
          deny:
            - { pkg: github.com/hmetcd/hmetcd/internal/raftimpl, desc: imports point down }
        etcdserver-process:
          files: ["**/etcdserver/{recovery,node,nodedisk,service,admin,snapshotter,retention,backup,peers,bootstrap,request,leader,sequencer,forwarder,readindex,journal,watch,auth,lease,datadir,space,meter}/*.go", "!$test"]
          deny:
            - { pkg: github.com/hmetcd/hmetcd/internal/etcdserver$, desc: imports point down }
        etcdserver-assembly:
          files: ["**/etcdserver/{service,admin,snapshotter,retention,backup,peers,bootstrap,request,leader,sequencer,forwarder,readindex,journal,watch,auth,lease,datadir,space,meter}/*.go", "!$test"]
          deny:
            - { pkg: github.com/hmetcd/hmetcd/internal/etcdserver/recovery$, desc: imports point down }
            - { pkg: github.com/hmetcd/hmetcd/internal/etcdserver/node$, desc: imports point down }
            - { pkg: github.com/hmetcd/hmetcd/internal/etcdserver/nodedisk$, desc: imports point down }
        etcdserver-services:
          files: ["**/etcdserver/{request,leader,sequencer,forwarder,readindex,journal,watch,auth,lease,datadir,space,meter}/*.go", "!$test"]
          deny:
            - { pkg: github.com/hmetcd/hmetcd/internal/etcdserver/service$, desc: imports point down }
            - { pkg: github.com/hmetcd/hmetcd/internal/etcdserver/admin$, desc: imports point down }
            - { pkg: github.com/hmetcd/hmetcd/internal/etcdserver/snapshotter$, desc: imports point down }
            - { pkg: github.com/hmetcd/hmetcd/internal/etcdserver/retention$, desc: imports point down }
            - { pkg: github.com/hmetcd/hmetcd/internal/etcdserver/backup$, desc: imports point down }
            - { pkg: github.com/hmetcd/hmetcd/internal/etcdserver/peers$, desc: imports point down }
            - { pkg: github.com/hmetcd/hmetcd/internal/etcdserver/bootstrap$, desc: imports point down }
        etcdserver-requests:
          files: ["**/etcdserver/{sequencer,forwarder,readindex,journal,watch,auth,lease,datadir,space,meter}/*.go", "!$test"]
          deny:
            - { pkg: github.com/hmetcd/hmetcd/internal/etcdserver/request$, desc: imports point down }
            - { pkg: github.com/hmetcd/hmetcd/internal/etcdserver/leader$, desc: imports point down }
        etcdserver-protocols:
          files: ["**/etcdserver/{journal,watch,auth,lease,datadir,space,meter}/*.go", "!$test"]
          deny:
            - { pkg: github.com/hmetcd/hmetcd/internal/etcdserver/sequencer$, desc: imports point down }
            - { pkg: github.com/hmetcd/hmetcd/internal/etcdserver/forwarder$, desc: imports point down }
            - { pkg: github.com/hmetcd/hmetcd/internal/etcdserver/readindex$, desc: imports point down }
        etcdserver-state:
          files: ["**/etcdserver/{auth,lease,datadir,space,meter}/*.go", "!$test"]
          deny:
            - { pkg: github.com/hmetcd/hmetcd/internal/etcdserver/journal$, desc: imports point down }
            - { pkg: github.com/hmetcd/hmetcd/internal/etcdserver/watch$, desc: imports point down }
        multiregion-assembly:
          files: ["**/multiregion/{placement,placement/plan,shipper,replica,reader,scrub,pause,ledger,local}/*.go", "**/multiregion/*.go", "!$test"]
          deny:
            - { pkg: github.com/hmetcd/hmetcd/internal/multiregion/regionnode$, desc: imports point down }
            - { pkg: github.com/hmetcd/hmetcd/internal/multiregion/offline$, desc: imports point down }
        multiregion-driver:
          files: ["**/multiregion/{placement/plan,shipper,replica,reader,scrub,pause,ledger,local}/*.go", "**/multiregion/*.go", "!$test"]
          deny:
            - { pkg: github.com/hmetcd/hmetcd/internal/multiregion/placement$, desc: imports point down }
        multiregion-parts:
          files: ["**/multiregion/{ledger,local}/*.go", "**/multiregion/*.go", "!$test"]
          deny:
            - { pkg: github.com/hmetcd/hmetcd/internal/multiregion/placement/plan$, desc: imports point down }
            - { pkg: github.com/hmetcd/hmetcd/internal/multiregion/shipper$, desc: imports point down }
            - { pkg: github.com/hmetcd/hmetcd/internal/multiregion/replica$, desc: imports point down }
            - { pkg: github.com/hmetcd/hmetcd/internal/multiregion/reader$, desc: imports point down }
            - { pkg: github.com/hmetcd/hmetcd/internal/multiregion/scrub$, desc: imports point down }
            - { pkg: github.com/hmetcd/hmetcd/internal/multiregion/pause$, desc: imports point down }
        multiregion-state:
          files: ["**/multiregion/*.go", "!$test"]
          deny:
            - { pkg: github.com/hmetcd/hmetcd/internal/multiregion/ledger$, desc: imports point down }
            - { pkg: github.com/hmetcd/hmetcd/internal/multiregion/local$, desc: imports point down }
        pure:
          files: ["**/multiregion/placement/plan/*.go", "**/internal/raftimpl/*.go", "!$test"]
          deny:
            - { pkg: github.com/hmetcd/hmetcd/internal/loop, desc: "a pure function has no clock, disk or network" }
            - { pkg: github.com/hmetcd/hmetcd/internal/disk, desc: "a pure function has no clock, disk or network" }
            - { pkg: github.com/hmetcd/hmetcd/internal/raftimpl/, desc: "a pure function has no clock, disk or network" }
    forbidigo:
      analyze-types: true
      forbid:
        - { pattern: '^(debug\.(SetGCPercent|SetMemoryLimit)|memlimit\.Set.*)$', msg: "only cmd/hmetcd/memory.go sets the process's memory policy" }
  exclusions:
    rules:
      - { path: 'cmd/hmetcd/memory\.go|_test\.go', linters: [forbidigo] }

issues:
  max-issues-per-linter: 0
  max-same-issues: 0

run:
  allow-parallel-runners: true
