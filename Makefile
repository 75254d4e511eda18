# `make demo` and `make test` need only Go and make; see README.md.

BIN := $(CURDIR)/bin
SANDBOX := $(BIN)/spanlb-sandbox
CONTROLLER_GEN := go tool -modfile=.ci/tools/controller-gen/go.mod controller-gen

# No test may ask the instance metadata service for credentials.
export AWS_EC2_METADATA_DISABLED := true

# Each package of e2e runs a control plane, so few run at once.
TEST := go test -p 2 -timeout 60m $(TESTFLAGS)
# The race detector needs a C compiler, which Go looks for by itself.
RACE := $(if $(filter 1,$(shell go env CGO_ENABLED)),-race)
PRODUCT = $(shell go list ./... | grep -v -e /e2e/ -e /cmd/spanlb-sandbox)
SANDBOXED = $(shell go list ./e2e/... ./cmd/spanlb-sandbox | grep -v /e2e/scenarios)
# These list the test files with a build tag, their packages, and their tests as a pattern.
tagged_files = $(shell grep -rl --include='*_test.go' '^//go:build.* $(1)' cmd e2e)
tagged = $(sort $(dir $(addprefix ./,$(call tagged_files,$(1)))))
tagged_tests = ^($(shell sed -n 's/^func \(Test\w*\).*/\1/p' $(call tagged_files,$(1)) | paste -sd '|'))$$

.PHONY: build demo quick test unit sandboxed scenarios compat e2e e2e-planned e2e-rest interop live bench lint generate

build:
	@echo "Building spanlb. The first build takes some minutes; each dot is ten packages."
	@mkdir -p $(BIN)
	@{ go build -v -o $(BIN)/ ./cmd/... 2>&1 || echo "make: the build failed"; } | \
		awk '/^go: downloading/ || !/[: ]/ { if (++n % 10 == 0) { printf "."; fflush() }; next } { print } /^make: / { bad = 1 } END { if (n >= 10) print ""; exit bad }'

# EXIT=1 stops the sandbox when the demo is over.
demo: build
	@$(SANDBOX) demo $(if $(EXIT),--exit)

# The clouds' simulators need no control plane. These tests mostly wait, so more run at once.
quick:
	@go test -p 4 $(TESTFLAGS) $(addprefix ./e2e/,drivers drivers/aws drivers/azure drivers/gcp drivers/hetzner drivers/linode drivers/static fakecloud) $(PRODUCT)

unit:
	@$(if $(RACE),,echo "There is no C compiler, so the tests run without the race detector.")
	@$(TEST) $(RACE) $(PRODUCT)

# The scenarios run one after another and mostly wait, so the rest runs beside them.
test: build unit
	@$(MAKE) --no-print-directory -j2 scenarios sandboxed

sandboxed:
	@SPANLB_BINARY=$(BIN)/spanlb $(TEST) $(SANDBOXED)

# The scenarios run a controller that is built with the race detector, and
# that dies of a race.
scenarios:
	go build $(RACE) -o $(BIN)/race/ ./cmd/spanlb
	SPANLB_BINARY=$(BIN)/race/spanlb GORACE=halt_on_error=1 $(TEST) ./e2e/scenarios

compat: build
	SPANLB_BINARY=$(BIN)/spanlb $(TEST) -count=1 -tags compat ./e2e/compat

# These tests mostly wait, so without TESTFLAGS those in PLANNED run beside the
# rest, and the packages' other tests are left to `make test`.
E2E = SPANLB_BINARY=$(BIN)/spanlb $(TEST) -p 1 -tags e2e
PLANNED := ^Test(PlannedWork|Gates|ThroughGCPAndAzure)$$

e2e: build
	@$(if $(TESTFLAGS),$(E2E) $(call tagged,e2e),$(MAKE) --no-print-directory -j2 e2e-planned e2e-rest)

e2e-planned:
	@$(E2E) -run '$(PLANNED)' ./e2e/moves

e2e-rest:
	@$(E2E) -run '$(call tagged_tests,e2e)' -skip '$(PLANNED)' $(call tagged,e2e)

interop: build
	cd e2e/tools/external-dns && go build -o $(BIN)/external-dns sigs.k8s.io/external-dns
	cd e2e/tools/metallb && go build -o $(BIN)/metallb-controller go.universe.tf/metallb/controller
	cd e2e/tools/metallb && go build -o $(BIN)/metallb-speaker go.universe.tf/metallb/speaker
	PATH="$(BIN):$$PATH" SPANLB_BINARY=$(BIN)/spanlb $(TEST) -p 1 -tags interop $(call tagged,interop)

# With exec, make waits for the clean-up after Ctrl-C. TESTFLAGS names the accounts; see docs/testing.md.
live: build
	@exec $(SANDBOX) live --report $(BIN)/live-report.md $(patsubst -run%,--run%,$(TESTFLAGS))

bench: build
	SPANLB_BINARY=$(BIN)/spanlb go run ./e2e/bench $(BENCHFLAGS)

lint:
	golangci-lint run ./...
	go vet -tags compat,e2e,interop,mutants,vm ./...

generate:
	$(CONTROLLER_GEN) object crd paths=./regions/... output:crd:dir=deploy/crds
	POD_NAMESPACE= go run ./cmd/spanlb reference docs
	$(MAKE) manifests

include deploy/release.mk e2e/vm/vm.mk
