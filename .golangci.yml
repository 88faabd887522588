version: "2"

linters:
  default: standard
  enable:
    - bodyclose
    - copyloopvar
    - depguard
    - errorlint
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
    # Imports point one way: cmd, the root package, compat, etcdserver, multiregion, mvcc, raftimpl.
    depguard:
      rules:
        product:
          files: ["!**/integration/**"]
          deny:
            - { pkg: go.etcd.io/etcd/server, desc: the server is our own }
            - { pkg: go.etcd.io/raft, desc: Raft is our own }
        compat:
          files: ["**/compat/**", "**/etcdserver/**", "**/multiregion/**", "**/mvcc/**", "**/raftimpl/**"]
          deny:
            - { pkg: github.com/hmetcd/hmetcd$, desc: imports point down }
        etcdserver:
          files: ["**/etcdserver/**", "**/multiregion/**", "**/mvcc/**", "**/raftimpl/**"]
          deny:
            - { pkg: github.com/hmetcd/hmetcd/compat, desc: imports point down }
        multiregion:
          files: ["**/multiregion/**", "**/mvcc/**", "**/raftimpl/**"]
          deny:
            - { pkg: github.com/hmetcd/hmetcd/etcdserver, desc: imports point down }
        mvcc:
          files: ["**/mvcc/**", "**/raftimpl/**"]
          deny:
            - { pkg: github.com/hmetcd/hmetcd/multiregion, desc: imports point down }
        raftimpl:
          files: ["**/raftimpl/**"]
          deny:
            - { pkg: github.com/hmetcd/hmetcd/mvcc, desc: imports point down }

issues:
  max-issues-per-linter: 0
  max-same-issues: 0

run:
  allow-parallel-runners: true
