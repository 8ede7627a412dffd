# `make help` lists the targets, and docs/contributing.md says when to run each.
.DEFAULT_GOAL := help
.DELETE_ON_ERROR:

# Settings that you can give on the command line, as in `make scenarios SUITES=volumes RUN=Snapshot`.
PREFIX ?= /usr/local
ARCHES ?= amd64 arm64
PLATFORMS ?= linux/amd64 linux/arm64 darwin/amd64 darwin/arm64 windows/amd64 windows/arm64
NODES ?= 3
RUN ?= .
CUTS ?= 20
SEED ?= 1
STATES ?= 20
OPS ?= 10000
LANES ?= 4
# In this order: each suite disturbs the cluster more than the one before.
SUITES ?= volumes driver drains rolling outage upgrade tutorial disaster

# One set of flags for Satchel, its tools and its checks, so that each library is compiled once.
export CGO_ENABLED := 0
export GOFLAGS := $(filter-out -trimpath,$(shell go env GOFLAGS)) -trimpath

TOOLS := bin/tools
export PATH := $(CURDIR)/$(TOOLS):$(PATH):$(CURDIR)/bin/kubernetes/bin:$(CURDIR)/bin/s3/bin:/var/cache/satchel-postgres/bin

# Loop devices and mounts need root. Only the programs that use them get it.
SUDO := $(if $(filter 0,$(shell id -u)),,sudo -E env "PATH=$(PATH):/usr/sbin:/sbin")
VMCLUSTER := $(SUDO) $(CURDIR)/hack/vmcluster
# Begins a recipe that starts guests, so that they stop however the recipe ends.
STOP_GUESTS_AT_EXIT := trap '$(VMCLUSTER) down' EXIT; trap 'exit 1' HUP INT TERM

# With less garbage collection the compiler takes a quarter less time. The tests themselves keep Go's default.
GO := env GOGC=400 go
# go vet is left to lint: with a cold cache it would add minutes to every run of the tests.
GO_TEST := $(GO) test -vet=off -count=1 -exec 'env -u GOGC'

SIDECARS := $(addprefix $(TOOLS)/,csi-provisioner csi-resizer csi-snapshotter)
SNAPSHOT_CRDS := $(addprefix $(TOOLS)/,snapshot-crds.yaml groupsnapshot-crds.yaml)
SNAPSHOT_CONTROLLER := $(TOOLS)/snapshot-controller $(SNAPSHOT_CRDS)
PROTO_TOOLS := $(addprefix $(TOOLS)/,protogen protoc-gen-go protoc-gen-go-grpc)
CONTROL_PLANE := etcd kube-apiserver kube-controller-manager kube-scheduler kubectl

##@ Build and try
.PHONY: help build install demo clean

help: ## List these targets
	@awk -F':.*## ' '/^##@/ {print substr($$0, 5)} /^[a-z0-9-]+:.*## / {printf "  make %-13s %s\n", $$1, $$2}' $(MAKEFILE_LIST)

build: ## Build bin/satchel
	$(GO) build -buildvcs=auto -o bin/satchel ./cmd/satchel

install: build ## Install satchel in PREFIX/bin (/usr/local), also as the plugin `kubectl satchel`
	install -D bin/satchel '$(PREFIX)/bin/satchel'
	for name in kubectl-satchel kubectl_complete-satchel; do ln -sf satchel '$(PREFIX)/bin/'$$name || exit; done

demo: build ## Run the main job from start to end in a temporary folder
	@hack/need mkfs.ext4 mkfs.xfs
	@$(SUDO) bin/satchel demo

clean: ## Remove what was built
	rm -rf bin dist

##@ Before each commit
.PHONY: test test-tools lint generate

# The tests run bin/satchel, so that each package need not build the driver again.
# Unlike GO_TEST, this uses Go's test cache, which skips the packages that are unchanged.
test: build test-tools ## Run the quick tests of every package, on real loop devices
	SATCHEL_BINARY=$(CURDIR)/bin/satchel $(SUDO) go test -vet=off -short -timeout 20m $$(go list ./... | grep -v /test/faults/)

test-tools: $(TOOLS)/helm
	@hack/need mkfs.ext4 mkfs.xfs mkfs.btrfs losetup strace xz rsync setpriv zip unzip
	@hack/need-promtool
	@hack/need-conda s3 minio weed || { test -z "$$CI" && echo 'The tests that need an S3 server will be skipped.'; }

TAGS := e2e,apiserver
CRDS := charts/satchel/files/crds
RESOURCES := docs/reference/resources.md
DESCRIBE_RESOURCES := $(TOOLS)/crd-ref-docs --source-path api --config hack/resources/config.yaml \
	--templates-dir hack/resources --renderer markdown --log-level ERROR --output-path
PROTO := internal/peer/peerpb/peer.proto

lint: $(addprefix $(TOOLS)/,vet golangci-lint controller-gen crd-ref-docs) $(PROTO_TOOLS) ## Type-check and lint all code, and check that generated files are current
	$(GO) build ./...
	$(GO) vet -tags $(TAGS) ./...
	for os in darwin windows; do GOOS=$$os $(TOOLS)/vet ./cmd/satchel || exit; done
	go mod tidy -diff
	$(TOOLS)/golangci-lint run --build-tags $(TAGS)
	for module in image protogen; do (cd hack/$$module && go mod tidy -diff && $(CURDIR)/$(TOOLS)/golangci-lint run) || exit; done
	rm -rf bin/_generated
	$(TOOLS)/controller-gen object crd paths=./api/... output:crd:dir=bin/_generated/crds output:object:dir=bin/_generated
	$(TOOLS)/protogen $(TOOLS) bin/_generated $(PROTO)
	$(DESCRIBE_RESOURCES) bin/_generated/resources.md
	@diff -ru $(CRDS) bin/_generated/crds && diff -u api/v1alpha1/zz_generated.deepcopy.go bin/_generated && \
		diff -u $(RESOURCES) bin/_generated && \
		diff -ru -x '*.proto' -x doc.go $(dir $(PROTO)) bin/_generated/$(dir $(PROTO)) || \
		{ echo 'Generated files are out of date: run "make generate".' >&2; exit 1; }

generate: $(TOOLS)/controller-gen $(TOOLS)/crd-ref-docs $(PROTO_TOOLS) ## Write the CRDs, their reference page and deep-copy functions from api/, and the node protocol's code from its .proto
	$(TOOLS)/protogen $(TOOLS) . $(PROTO)
	$(TOOLS)/controller-gen object crd paths=./api/... output:crd:dir=$(CRDS)
	$(DESCRIBE_RESOURCES) $(RESOURCES)

##@ Further checks that CI runs
.PHONY: test-all apitest e2e

# The packages to which the race detector would add minutes each. `make race` checks them too.
# The copy engine has the most goroutines, so its quick tests get the race detector all the same.
SLOW_WITH_RACE := /test/|/sanity$$|/internal/(backup|backup/compaction|cli|cluster/move|demo|linux/mirror|replication)$$

test-all: build test-tools ## Run the slow tests and a sample of the faults too, most packages with the race detector
	@hack/need gcc
	CGO_ENABLED=1 $(SUDO) $(GO_TEST) -race -timeout 45m $$(go list ./... | grep -Ev '$(SLOW_WITH_RACE)')
	CGO_ENABLED=1 $(SUDO) $(GO_TEST) -race -timeout 45m -short ./internal/replication
	SATCHEL_BINARY=$(CURDIR)/bin/satchel $(SUDO) $(GO_TEST) -timeout 45m $$(go list ./... | grep -E '$(SLOW_WITH_RACE)')

API_PACKAGES = $(sort $(dir $(shell grep -rl --include='*_test.go' '^//go:build apiserver' ./internal ./sanity ./test)))

apitest: build $(TOOLS)/helm $(SIDECARS) $(SNAPSHOT_CONTROLLER) ## Run the tests against a bare API server
	@hack/need mkfs.ext4 mkfs.xfs losetup
	@hack/need-promtool
	@hack/need-conda s3 minio
	@hack/need-conda kubernetes $(CONTROL_PLANE)
	SATCHEL_BINARY=$(CURDIR)/bin/satchel $(SUDO) $(GO_TEST) -tags apiserver -timeout 40m $(API_PACKAGES)

e2e: apitest ## Run apitest, test the image, then start a cluster, run the scenarios and stop it
	@hack/need mmdebstrap
	$(GO) -C hack/image test -count=1 ./...
	$(STOP_GUESTS_AT_EXIT); $(MAKE) cluster && $(MAKE) scenarios

##@ A cluster of emulated nodes
.PHONY: cluster reload scenarios cluster-down guest-tools

cluster: guest-tools bin/e2e/workload bin/e2e/postgres $(addprefix $(TOOLS)/,helm image registry) $(SNAPSHOT_CONTROLLER) ## Start a cluster of NODES emulated nodes, with Satchel installed
	$(VMCLUSTER) up $(NODES)
	$(SUDO) hack/deploy

reload: bin/linux-amd64/satchel bin/e2e/workload bin/e2e/postgres ## Put the current code and chart on that cluster
	$(SUDO) hack/deploy

scenarios: ## Run the scenarios of SUITES that match RUN on that cluster
	@hack/need-conda s3 minio
	$(GO_TEST) -tags e2e -exec '$(VMCLUSTER) exec' -v -p 1 -parallel 4 -timeout 30m -run '$(RUN)' $(SUITES:%=./test/e2e/%)

cluster-down: ## Stop that cluster
	$(VMCLUSTER) down

guest-tools: bin/linux-amd64/satchel $(SIDECARS)
	@hack/need qemu-system-x86_64 mmdebstrap mkfs.ext4 depmod ssh ip openssl ps
	@hack/need-conda kubernetes $(CONTROL_PLANE) kubelet

##@ Long runs, for a release or a risky change
.PHONY: race faults crashes soak failovers powercuts kerneltest

race: test-tools ## Run the tests of test-all with the race detector in every package
	@hack/need gcc
	CGO_ENABLED=1 $(SUDO) $(GO_TEST) -race -timeout 90m ./...

faults: ## Fail and crash every step of every operation, of which test-all runs a sample
	@hack/need mkfs.ext4 mkfs.xfs
	@hack/need-conda s3 minio
	$(SUDO) $(GO_TEST) -v -timeout 2h -run TestEveryStep ./test/faults/node -every-step
	$(SUDO) $(GO_TEST) -v -timeout 2h ./test/faults/backup -every-step

crashes: ## Replay STATES power cuts from SEED in each scenario on each kind of disk, of which test-all runs a sample
	@hack/need mkfs.ext4 mkfs.xfs mkfs.btrfs strace
	$(SUDO) $(GO_TEST) -v -timeout 0 ./test/faults/crash -seed $(SEED) -states $(STATES)

soak: ## Run OPS random operations from SEED in LANES lanes, with kills and disk errors, against a model
	@hack/need mkfs.ext4 mkfs.xfs
	@hack/need-conda s3 minio
	$(SUDO) $(GO_TEST) -v -timeout 0 -run TestSoak ./test/faults/node -seed $(SEED) -ops $(OPS) -lanes $(LANES)

failovers: $(TOOLS)/helm ## Fail over under every partition and crash, of which apitest runs a sample
	@hack/need mkfs.ext4 mkfs.xfs
	@hack/need-conda kubernetes $(CONTROL_PLANE)
	$(SUDO) $(GO_TEST) -tags apiserver -v -timeout 2h -run TestFailovers ./test/faults/cluster -every-failover

powercuts: guest-tools bin/e2e/guest ## Cut a guest's power CUTS times under committing writers, in place of any cluster
	$(STOP_GUESTS_AT_EXIT); $(VMCLUSTER) solo && \
		$(GO_TEST) -tags e2e -exec '$(VMCLUSTER) exec' -v -timeout 0 ./test/e2e/cuts -cuts $(CUTS)

kerneltest: guest-tools bin/e2e/selinux-policy ## Run the tests that match RUN and need a kernel of their own, in place of any cluster
	$(STOP_GUESTS_AT_EXIT); $(VMCLUSTER) solo && \
		$(VMCLUSTER) put bin/linux-amd64/satchel bin/e2e/selinux-policy && \
		$(GO_TEST) -tags e2e -exec '$(VMCLUSTER) run' -v -timeout 30m -run '$(RUN)' ./test/e2e/kernel

##@ Benchmarks
.PHONY: bench bench-cluster

bench: ## Run the benchmarks that match RUN, with BENCHFLAGS
	@hack/need mkfs.ext4 mkfs.xfs losetup rsync fio sqlite3
	@hack/need-conda s3 minio restic
	@$(SUDO) hack/need-conda postgres initdb
	$(SUDO) $(GO_TEST) -run '^$$' -bench '$(RUN)' -benchtime 1x -timeout 120m ./test/bench $(BENCHFLAGS)

bench-cluster: $(TOOLS)/helm ## Measure the controller, with a real API server and simulated nodes
	@hack/need mkfs.ext4 mkfs.xfs
	@hack/need-conda kubernetes $(CONTROL_PLANE)
	$(SUDO) $(GO_TEST) -tags apiserver -run '^$$' -bench 'Cluster(Scale|Failover)' -benchtime 1x -timeout 60m ./test/bench $(BENCHFLAGS)

##@ Release
.PHONY: release dist push

# The scripts read these from the environment, so that no shell parses them.
export VERSION IMAGE DOWNLOAD_URL PLATFORMS PUSH

release: ## Build a release in dist/ from VERSION=0.2.0 IMAGE=REGISTRY/NAME DOWNLOAD_URL=URL; PUSH=true pushes its image
	@hack/release

dist: $(ARCHES:%=bin/linux-%/satchel) $(TOOLS)/helm ## Build only the Linux binaries and the chart package in dist/
	rm -rf dist && mkdir dist
	for arch in $(ARCHES); do cp bin/linux-$$arch/satchel dist/satchel-linux-$$arch || exit; done
	$(TOOLS)/helm package charts/satchel --destination dist
	cd dist && sha256sum satchel* >SHA256SUMS

push: $(if $(IMAGE),$(ARCHES:%=bin/linux-%/satchel) $(TOOLS)/image) ## Build the image for ARCHES and push it as IMAGE=REGISTRY/NAME:TAG
	$(if $(IMAGE),,$(error Name the image: make push IMAGE=REGISTRY/NAME:TAG))
	@hack/need mmdebstrap
	$(TOOLS)/image $(IMAGE) $(ARCHES:%=bin/linux-%/satchel)

# Programs and files for the image and the guests. FORCE leaves it to Go to tell what is out of date.
.PHONY: FORCE

# The stem is a platform, such as linux-amd64. With a VERSION, the program reports that one.
bin/%/satchel: FORCE
	version=$$(hack/release-version) && GOOS=$(word 1,$(subst -, ,$*)) GOARCH=$(word 2,$(subst -, ,$*)) \
		$(GO) build -buildvcs=auto -ldflags "-s -w -X main.stamped=$$version" -o $@ ./cmd/satchel

bin/e2e/workload: FORCE
	$(GO) build -ldflags '-s -w' -o $@ ./test/e2e/workload

bin/e2e/guest: FORCE
	$(GO) build -ldflags '-s -w' -o $@ ./test/e2e/cuts/guest

bin/e2e/postgres: FORCE
	go build -ldflags '-s -w' -o $@ ./test/e2e/tutorial/postgres

bin/e2e/selinux-policy: test/e2e/kernel/testdata/policy.conf
	@hack/need checkpolicy
	@mkdir -p $(@D)
	checkpolicy -M -U allow -c 31 -o $@ $<

# Tools, at the versions that the modules in hack pin. Go leaves an unchanged binary alone, so touch dates it for make.

$(TOOLS)/golangci-lint: hack/tools/go.mod
	$(GO) -C hack/tools build -o $(CURDIR)/$@ github.com/golangci/golangci-lint/v2/cmd/golangci-lint
	@touch $@

$(TOOLS)/vet: hack/tools/go.mod hack/tools/vet/main.go
	$(GO) -C hack/tools build -o $(CURDIR)/$@ ./vet
	@touch $@

$(addprefix $(TOOLS)/,helm controller-gen crd-ref-docs snapshot-controller) $(SIDECARS): hack/kubetools/go.mod
	$(GO) -C hack/kubetools build -ldflags '-s -w' -o $(CURDIR)/$@ $$(go -C hack/kubetools list tool | grep '/$(@F)$$')
	@touch $@

$(PROTO_TOOLS): hack/protogen/go.mod hack/protogen/main.go
	$(GO) -C hack/protogen build -o $(CURDIR)/$@ $$(go -C hack/protogen list . tool | grep '/$(@F)$$')
	@touch $@

$(SNAPSHOT_CRDS): $(TOOLS)/%-crds.yaml: hack/kubetools/go.mod
	@mkdir -p $(@D)
	go -C hack/kubetools mod download github.com/kubernetes-csi/external-snapshotter/client/v8
	cat "$$(go -C hack/kubetools list -m -f '{{.Dir}}' github.com/kubernetes-csi/external-snapshotter/client/v8)"/config/crd/$*.*.yaml >$@

$(TOOLS)/image $(TOOLS)/registry: hack/image/go.mod $(wildcard hack/image/*.go hack/image/*/*.go)
	$(GO) -C hack/image build -o $(CURDIR)/$(TOOLS)/ ./...
	@touch $@
