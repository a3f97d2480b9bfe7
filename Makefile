# Everything that is installed or generated goes in .build/.

PYTHON ?= python3
BIN := .build/venv/bin
RUNTIME := .build/venv/runtime.installed
DEV := .build/venv/dev.installed
BENCH := .build/venv/bench.installed
KAFKA := .build/kafka/installed
DEPLOY := .build/deploy/installed
PROMTOOL := $(if $(shell command -v promtool),,.build/promtool/usr/bin/promtool)
KUBERNETES := .build/kubernetes/installed

# $(call need,PROGRAM,WHAT TO INSTALL)
need = command -v $(1) >/dev/null || { echo "$(1) is missing. Install $(2)." >&2; exit 1; }
pip_install = $(BIN)/python -m pip install --quiet --disable-pip-version-check \
	--constraint constraints.txt --editable $(1) && rm -rf fairtide.egg-info

.DEFAULT_GOAL := help
.PHONY: help install demo test test-core test-servers lint servers redis bench chaos stack stack-down clean
.NOTPARALLEL:

help: ## List the targets
	@awk -F ':.*## ' '/^[a-z-]+:.*## / { printf "make %-11s %s\n", $$1, $$2 }' Makefile

install: $(RUNTIME) ## Install the command as .build/venv/bin/fairtide

demo: $(RUNTIME) ## Schedule and replay a day of a shared GPU cluster; needs only Python 3.11+
	@if [ -e .build/demo ]; then mv .build/demo "$$(mktemp -d .build/demo-earlier.XXXX)"; fi
	@$(BIN)/fairtide demo --dir .build/demo

test-servers: servers $(KUBERNETES) $(DEPLOY) $(PROMTOOL)

test: $(DEV) test-servers ## Run the tests on real Kafka, Redis and Kubernetes; ARGS="..." goes to pytest
	@[ -n "$$CHROMIUM" ] || command -v chromium-browser >/dev/null || command -v google-chrome >/dev/null || \
		$(call need,chromium,it (Debian: chromium) or set CHROMIUM to the path of Chrome)
	@[ -n "$$FIREFOX" ] || command -v firefox >/dev/null || \
		$(call need,firefox-esr,it (Debian: firefox-esr) or set FIREFOX to the path of Firefox)
	@$(call need,kcat,it (Debian and Homebrew: kcat))
	@$(call need,javac,a JDK (Debian: default-jdk-headless; Homebrew: openjdk))
	$(BIN)/pytest --numprocesses 4 --dist loadgroup --no-loadscope-reorder $(ARGS)

# The tests start `fairtide` hundreds of times, and without bytecode each start compiles it.
test test-core chaos: export PYTHONDONTWRITEBYTECODE =
test test-core chaos: export PYTHONPYCACHEPREFIX = $(CURDIR)/.build/cache/python
test-core: $(DEV) ## Run the tests that need only Python; ARGS="..." goes to pytest
	$(BIN)/pytest -p python_only --numprocesses auto --dist worksteal --quiet -rfE $(ARGS)

bench: $(DEV) servers $(if $(PEER),$(BENCH)) ## Measure speed and memory; PEER=FILE compares with Armada's simulator; see ARGS=--help
	@$(BIN)/python -m benchmarks.suite $(if $(PEER),--peer "$(PEER)") $(ARGS)

chaos: $(DEV) servers $(KUBERNETES) ## Kill, freeze and cut off brokers, schedulers, bridges and gateways under load; takes an hour
	$(if $(ARGS),,FAIRTIDE_TEST_ALL_KILLS=1 $(BIN)/pytest --quiet tests/kube/test_devices.py tests/kube/test_failures.py -k killed)
	$(if $(ARGS),,$(BIN)/python benchmarks/gateway.py --only kills)
	$(if $(ARGS),,$(BIN)/python benchmarks/backup_kills.py)
	$(BIN)/python benchmarks/chaos.py $(ARGS)

lint: $(DEV) ## Check style, types and the direction of imports
	$(BIN)/ruff check
	$(BIN)/ruff format --check
	$(BIN)/mypy
	$(BIN)/lint-imports --no-cache

servers: $(KAFKA) redis ## Install Kafka and Redis, without starting them
	@$(call need,java,Java 17 or later (Debian: default-jre-headless; Homebrew: openjdk))
	@$(call need,ps,it (Debian: procps))

stack: servers ## Start Kafka on 127.0.0.1:9092 and Redis on 127.0.0.1:6379, in the background
	@$(PYTHON) tools/servers.py up

stack-down: ## Stop them, keeping their data
	@$(PYTHON) tools/servers.py down

clean: stack-down ## Stop them, and remove .build/ with their data
	rm -rf .build

$(RUNTIME): pyproject.toml constraints.txt
	@$(PYTHON) -c 'import sys; sys.exit(sys.version_info < (3, 11))' || { \
		echo "Install Python 3.11 or later, or name it: make PYTHON=python3.11" >&2; exit 1; }
	@echo "Installing Fairtide into .build/venv"
	@test -x $(BIN)/pip || $(PYTHON) -m venv .build/venv
	@$(call pip_install,.)
	@touch $@

$(DEV): $(RUNTIME)
	@echo "Installing the development tools into .build/venv"
	@$(call pip_install,'.[dev]')
	@touch $@

$(BENCH): $(DEV)
	@$(call pip_install,'.[bench]')
	@touch $@

$(KAFKA): tools/kafka-pom.xml
	@$(call need,mvn,Maven and Java 17 or later (Debian and Homebrew: maven))
	@echo "Installing Apache Kafka into .build/kafka"
	@rm -rf .build/kafka
	@mvn --batch-mode --quiet --file $< "-Dmaven.repo.local=$(CURDIR)/.build/maven" \
		"-DoutputDirectory=$(CURDIR)/.build/kafka" \
		org.apache.maven.plugins:maven-dependency-plugin:3.8.1:copy-dependencies
	@touch $@

$(KUBERNETES): tools/kubernetes-packages.txt
	@$(call need,micromamba,it to let the tests fetch a Kubernetes control plane from conda-forge)
	@$(call need,openssl,it (Debian and Homebrew: openssl))
	@echo "Installing etcd, Kubernetes and Helm into .build/kubernetes"
	@rm -rf .build/kubernetes
	@micromamba create --quiet --yes --root-prefix "$(CURDIR)/.build/mamba" \
		--prefix "$(CURDIR)/.build/kubernetes" --override-channels --channel conda-forge --file $<
	@touch $@

$(DEPLOY): tools/deploy-packages.txt
	@$(call need,micromamba,it to let the tests fetch Prometheus, oauth2-proxy and Docker Compose from conda-forge)
	@echo "Installing Prometheus, oauth2-proxy and Docker Compose into .build/deploy"
	@rm -rf .build/deploy
	@micromamba create --quiet --yes --root-prefix "$(CURDIR)/.build/mamba" \
		--prefix "$(CURDIR)/.build/deploy" --override-channels --channel conda-forge --file $<
	@touch $@

# conda-forge's Prometheus lacks it. Debian's is only unpacked, since installing starts a server.
.build/promtool/usr/bin/promtool:
	@echo "Unpacking promtool into .build/promtool"
	@rm -rf .build/promtool && mkdir -p .build/promtool && cd .build/promtool \
		&& { apt-get download -qq promtool || apt-get download -qq prometheus; } 2>/dev/null \
		&& dpkg-deb --fsys-tarfile *.deb | tar -x ./usr/bin/promtool && rm *.deb || { \
		echo "Install promtool (Debian: apt-get update, and try again; Homebrew: prometheus)." >&2; \
		exit 1; }

redis: $(if $(shell command -v redis-server),,.build/redis/bin/redis-server)

.build/redis/bin/redis-server:
	@command -v micromamba >/dev/null || { \
		echo "Install Redis 6.2 or later (Debian: redis-server; Homebrew: redis)." >&2; exit 1; }
	@echo "Installing Redis into .build/redis"
	@micromamba create --quiet --yes --root-prefix "$(CURDIR)/.build/mamba" \
		--prefix "$(CURDIR)/.build/redis" --override-channels --channel conda-forge redis-server
