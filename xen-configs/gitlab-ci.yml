# Fails a merge request to Xen that adds over 2% to the estimated cycles of a hot path.
# The lab needs no KVM and no privileged runner. The script has been tested, but never in GitLab.
#
# Include this file in Xen's .gitlab-ci.yml, and set XPTIBENCH_DEB to the URL of a package from `make dist`.

xptibench:
  stage: test
  needs: []
  image: debian:12
  timeout: 1h
  rules:
    - if: $CI_PIPELINE_SOURCE == "merge_request_event"
  variables:
    GIT_DEPTH: 0
    XPTIBENCH_CACHE: $CI_PROJECT_DIR/.cache
  cache:
    key: xptibench
    paths:
      - .cache/xptibench-cache/source/builds
  before_script:
    - apt-get update
    - >
      apt-get install -y --no-install-recommends ca-certificates curl qemu-system-x86 xz-utils
      git make gcc libc6-dev flex bison python3 python3-dev python3-setuptools perl pkgconf acpica-tools
      uuid-dev libncurses-dev zlib1g-dev libyajl-dev liblzma-dev libzstd-dev
    - curl --fail --location --output /tmp/xptibench.deb "$XPTIBENCH_DEB"
    - apt-get install -y /tmp/xptibench.deb
  script:
    - |
      mkdir -p xptibench-ci
      # In a merged-results pipeline the commit includes the target's head, which is then the base.
      base=${CI_MERGE_REQUEST_TARGET_BRANCH_SHA:-$CI_MERGE_REQUEST_DIFF_BASE_SHA}
      cat >xptibench-ci/matrix.toml <<END
      boots = 3
      repeats = 2
      counters = "none"
      workloads = [
        "probe-syscall", "probe-fault", "probe-fork", "probe-exec", "probe-tlb-flush",
        "probe-pipe-same", "probe-pipe-cross",
      ]
      xen = "xpti=true"
      guest.vcpus = 2
      guest.linux = "sysctl.vm.percpu_pagelist_high_fraction=8"
      source.git = "$CI_PROJECT_DIR"
      variant = [
        { name = "base", rev = "$base" },
        { name = "merge-request", rev = "$CI_COMMIT_SHA" },
      ]
      END
      xptibench run xptibench-ci/matrix.toml --lab --out xptibench-ci/run
      xptibench report xptibench-ci/run --fail-on-regression --format junit --output xptibench-ci/junit.xml
  artifacts:
    when: always
    expose_as: xptibench
    paths:
      - xptibench-ci/run/report.html
    reports:
      junit: xptibench-ci/junit.xml
