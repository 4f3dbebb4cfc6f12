VERSION := $(shell sed -n 's/^version = "\(.*\)"/\1/p' Cargo.toml)
VENV := target/venv
export REDOFLOW_PYTHON ?= $(CURDIR)/$(VENV)/bin/python
# Where tests/cluster.sh installs Kubernetes and Helm.
export CLUSTER_TOOLS ?= /opt/k8s
# Where the tests' MySQL is installed.
export MYSQL_TOOLS ?= $(CURDIR)/target/mysql
# Where the jars of Debezium and of Oracle's JDBC driver are.
export DEBEZIUM_TOOLS ?= $(CURDIR)/target/debezium
# Where SeaweedFS and the readers of Iceberg tables are.
export ICEBERG_TOOLS ?= $(CURDIR)/target/iceberg
export PATH := $(PATH):$(CLUSTER_TOOLS)/bin

CARGO_TEST := cargo test --workspace --locked --no-fail-fast
IN_CLUSTER := tests/cluster.sh with target/debug

.PHONY: build dev headers tools demo test test-local test-long test-chaos test-cluster test-chinook test-pagila test-pagila-cluster test-hr test-oracle test-real test-versions test-debezium test-iceberg differential chaos chaos-cluster chaos-mutants fuzz bench lint generate dist

## Leaves redoflow, redoflow-operator, oracle-sim and doris-sim in target/release.
build: headers
	cargo build --release --workspace --locked --bin redoflow --bin redoflow-operator --bin oracle-sim --bin doris-sim

## The same programs in target/debug, where the tests look for them.
dev: headers
	cargo build --workspace --locked --bins

## Installs what Kafka's client needs to compile, unless it is there.
headers:
	@{ pkg-config --exists openssl && command -v g++; } >/dev/null 2>&1 || \
		scripts/install-packages.sh pkg-config:pkg-config g++:g++ /usr/include/openssl/ssl.h:libssl-dev

## Installs what the tests and linters need, unless it is there.
tools: headers
	scripts/install-tools.sh $(VENV) $(MYSQL_TOOLS)
	scripts/install-debezium.sh $(VENV) $(DEBEZIUM_TOOLS)
	scripts/install-iceberg.sh $(ICEBERG_TOOLS)
	tests/cluster.sh install

## Both kinds of resource at work: in a cluster of its own where it can start one, and else without.
demo: dev
	@[ "$$(id -u)" != 0 ] || scripts/install-packages.sh '/usr/lib/postgresql/*/bin/initdb:postgresql'
	@if why=$$(tests/cluster.sh usable); then tests/cluster.sh install && $(IN_CLUSTER) target/debug/demo; \
	else echo "No cluster can start here, since $$why. Running the same manifests with \`redoflow run\`."; target/debug/demo; fi

## Every test. With CHINOOK_DIR, PAGILA_DIR or HR_DIR, those on that sample database too.
## The cluster's tests mostly wait, so they run beside the local ones. The fault campaign runs alone, since its
## writers would outrun a stream that lacks CPU.
test: SAMPLES := $(if $(CHINOOK_DIR),test-chinook) $(if $(PAGILA_DIR),test-pagila) $(if $(HR_DIR),test-hr)
test: test-chaos
	$(CARGO_TEST) --no-run --tests --test cluster
	$(MAKE) --jobs=2 --output-sync --assume-old=tools --assume-old=dev test-local test-cluster $(SAMPLES)

## Tests wait for servers and clocks much of the time, so more of them run at once than a small machine has cores.
test-local: tools dev
	$(CARGO_TEST) -- --test-threads=6

## The shared tests on the two databases that `make test` mostly leaves out: MySQL and StarRocks.
test-long: tools dev
	$(CARGO_TEST) --test stream --test sync -- --test-threads=6 --ignored

## The short form of the fault campaign: each fault once, with each source and each target at least once.
test-chaos: tools dev
	$(CARGO_TEST) --test chaos -- --test-threads=4 from_ sync::postgres sync::oracle stream::doris stream::starrocks stream::sqlite

test-chinook test-pagila test-hr: test-%: tools dev
	$(CARGO_TEST) --test $*

## Needs root. The tests that take the API server or the operator away come last, each alone.
test-cluster: tools dev
	$(CARGO_TEST) --test cluster --no-run
	$(IN_CLUSTER) sh -c 'target/debug/demo && $(CARGO_TEST) --offline --test cluster -- --test-threads=4 --skip outage:: --skip operator:: \
		&& $(CARGO_TEST) --offline --test cluster outage:: && $(CARGO_TEST) --offline --test cluster operator::'

## Pagila, from PAGILA_DIR, streams under load while its pod is killed. Needs root.
test-pagila-cluster: tools dev
	$(CARGO_TEST) --test cluster --no-run
	$(IN_CLUSTER) $(CARGO_TEST) --offline --test cluster pagila:: -- --ignored --nocapture

## The same tests on a real server: ORACLE_URL=oracle://USER:PASSWORD@HOST:PORT/SERVICE, with a DBA's account.
test-oracle: dev
	@test -n "$(ORACLE_URL)" || { echo "set ORACLE_URL=oracle://USER:PASSWORD@HOST:PORT/SERVICE" >&2; exit 2; }
	scripts/install-tools.sh $(VENV) $(MYSQL_TOOLS)
	$(CARGO_TEST) --test stream --test sync --test types --test verify

## The same tests on the makers' images of Oracle Free, Doris, StarRocks and Kafka. Needs Docker. SERVERS picks some.
test-real: SERVERS ?= oracle doris starrocks kafka
test-real: dev
	scripts/install-tools.sh $(VENV) $(MYSQL_TOOLS)
	failed=0; for server in $(SERVERS); do tests/real/run.sh $$server || failed=1; done; exit $$failed

## The suites that use them, on the newest MySQL and PostgreSQL and the oldest Kubernetes that are supported. Needs root.
test-versions: VERSIONS := $(CURDIR)/target/versions
test-versions: tools dev
	[ -d $(VERSIONS)/mysql ] || micromamba create -y -q -p $(VERSIONS)/mysql -c conda-forge mysql-server=9
	[ -d $(VERSIONS)/postgres ] || micromamba create -y -q -p $(VERSIONS)/postgres -c conda-forge postgresql=18
	MYSQL_TOOLS=$(VERSIONS)/mysql POSTGRES_TOOLS=$(VERSIONS)/postgres $(CARGO_TEST) \
		--test sync --test types --test verify --test stream --test mysql -- --test-threads=4 --include-ignored --skip mariadb --skip sqlite
	KUBERNETES_VERSION=1.29.4 $(MAKE) test-cluster CLUSTER_TOOLS=$(VERSIONS)/kubernetes

## The long form of the comparison with Debezium. A round has 200 statements, and DEBEZIUM_SEED replays them.
test-debezium: export DEBEZIUM_ROUNDS ?= 50
test-debezium: export DEBEZIUM_SEED ?= $(shell date +%s)
test-debezium: tools dev
	$(CARGO_TEST) --test debezium
	$(CARGO_TEST) --test kafka -- --include-ignored debezium:: import::

## The Iceberg tests again, with more commits, and with ClickHouse's engine (534 MB) as the reader.
test-iceberg: tools dev
	scripts/install-iceberg.sh $(ICEBERG_TOOLS) clickhouse
	ICEBERG_READER=clickhouse ICEBERG_COMMITS=300 $(CARGO_TEST) --test iceberg

## The long form of the generated cases. DIFFERENTIAL_KIND is jobs, streams or schemas; docs/differential.md lists the other variables.
differential: export DIFFERENTIAL_CASES ?= 10000
differential: export DIFFERENTIAL_SEED ?= $(shell date +%s)
differential: tools dev
	@echo "DIFFERENTIAL_SEED=$(DIFFERENTIAL_SEED)"
	$(CARGO_TEST) --test differential -- --nocapture --test-threads=1 $(DIFFERENTIAL_KIND)
	ICEBERG_CASES=$$(($(DIFFERENTIAL_CASES) / 100 + 1)) ICEBERG_ROUNDS=20 $(CARGO_TEST) --test iceberg generated::$(DIFFERENTIAL_KIND)

## The long form of the fault campaign: CHAOS_FAULTS for each of its 21 tests. CHAOS_SEED replays one.
chaos: export CHAOS_FAULTS ?= 90
chaos: export CHAOS_SEED ?= $(shell date +%s)
chaos: tools dev
	@echo "CHAOS_SEED=$(CHAOS_SEED)"
	$(CARGO_TEST) --test chaos -- --test-threads=6

## The campaign on pods, whose state the cluster keeps. Needs root. Its tests take the API server away, so each runs alone.
chaos-cluster: export CHAOS_SEED ?= $(shell date +%s)
chaos-cluster: tools dev
	@echo "CHAOS_SEED=$(CHAOS_SEED)"
	$(CARGO_TEST) --test chaos_cluster --no-run
	$(IN_CLUSTER) $(CARGO_TEST) --offline --test chaos_cluster -- --test-threads=1

## Breaks the product in each way under tests/mutants, and expects the campaign to fail.
chaos-mutants: tools
	tests/mutants/run.sh

## Needs cargo-fuzz and a nightly compiler.
fuzz:
	cd syncer && cargo +nightly fuzz run statement

## Needs root. CASES picks some, as in CASES='new upsert'.
bench: tools build
	cargo build --release --workspace --locked --bin redoflow-bench
	bench/run.sh target/release $(CASES)

lint: tools
	cargo fmt --all --check
	cargo clippy --workspace --locked --all-targets --test chinook --test pagila --test hr --test cluster --test chaos --test chaos_cluster -- --deny warnings
	git ls-files -z '*.sh' .ci/run | xargs -0 shellcheck
	git apply --check tests/mutants/*.patch
	helm lint --strict --quiet charts/redoflow
	$(VENV)/bin/check-jsonschema --quiet --builtin-schema vendor.compose-spec tests/real/compose.yaml
	$(VENV)/bin/check-jsonschema --quiet --builtin-schema vendor.github-workflows .github/workflows/*.yml
	$(VENV)/bin/ruff check --quiet .
	$(VENV)/bin/ruff format --quiet --check .
	$(VENV)/bin/mypy --strict --cache-dir target/mypy bench
	report=$$(checkstyle -c /google_checks.xml bench/*.java tests/e2e/java) && ! echo "$$report" | grep -F '[WARN]'

## Rewrites the CRDs and docs/reference.md from the types.
generate:
	UPDATE=1 $(CARGO_TEST) --test generated

## Leaves the archive of the command, the chart and the image in dist.
dist: tools build
	scripts/dist.sh $(VERSION)
