# From the repository's root: docker build --file deploy/Dockerfile --tag loadaware:0.3.0 .
ARG BASE=python:3.11-slim

FROM ${BASE} AS wheel
WORKDIR /source
COPY pyproject.toml README.md LICENSE ./
COPY watcher watcher/
COPY loadaware loadaware/
RUN pip wheel --no-cache-dir --no-deps --wheel-dir /wheel .

FROM ${BASE}
# OpenBLAS would start a thread for each of the node's cores, and the daemon uses none of them.
ENV OPENBLAS_NUM_THREADS=1 PYTHONPYCACHEPREFIX=/var/cache/python
COPY requirements/runtime.lock /usr/local/share/loadaware/
RUN pip install --no-cache-dir --no-compile --requirement /usr/local/share/loadaware/runtime.lock \
    && find /usr/local/lib -type d \( -name tests -o -name test -o -name e2e_test \) -prune -exec rm -r {} + \
    && rm -rf /var/cache/python
COPY --from=wheel /wheel /usr/local/share/loadaware/
# The root file system is read-only, and the base has no bytecode. Importing compiles just what the daemon loads.
RUN pip install --no-cache-dir --no-compile --no-deps /usr/local/share/loadaware/*.whl && pip check \
    && rm -rf /var/cache/python \
    && loadaware --help >/dev/null \
    && python -c "import kubernetes.aio.config, kubernetes.utils, watcher.server" \
    && loadaware scheduler-config --url http://127.0.0.1:2020 >/dev/null
USER 65532:65532
EXPOSE 2020
ENTRYPOINT ["loadaware"]
CMD ["--help"]
