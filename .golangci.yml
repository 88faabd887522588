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
    depguard:
      rules:
        product:
          files: ["!**/integration/**"]
          deny:
            - { pkg: go.etcd.io/etcd/server, desc: the server is our own }
            - { pkg: go.etcd.io/raft, desc: Raft is our own }
        compat:
          files: ["**/internal/etcdserver/**", "**/internal/multiregion/**", "**/internal/mvcc/**", "**/internal/raftimpl/**"]
          deny:
            - { pkg: github.com/hmetcd/hmetcd/internal/compat, desc: imports point down }
        etcdserver:
          files: ["**/internal/multiregion/**", "**/internal/mvcc/**", "**/internal/raftimpl/**"]
          deny:
            - { pkg: github.com/hmetcd/hmetcd/internal/etcdserver, desc: imports point down }
        multiregion:
          files: ["**/internal/mvcc/**", "**/internal/raftimpl/**"]
          deny:
            - { pkg: github.com/hmetcd/hmetcd/internal/multiregion, desc: imports point down }
        mvcc:
          files: ["**/internal/raftimpl/**"]
          deny:
            - { pkg: github.com/hmetcd/hmetcd/internal/mvcc, desc: imports point down }

issues:
  max-issues-per-linter: 0
  max-same-issues: 0

run:
  allow-parallel-runners: true
