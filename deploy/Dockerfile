# From the repository's root: docker build --file deploy/Dockerfile --tag loadaware:0.1.0 .
FROM python:3.11-slim AS build
WORKDIR /source
RUN python -m venv /opt/loadaware
COPY requirements/runtime.lock ./
RUN /opt/loadaware/bin/pip install --no-cache-dir --requirement runtime.lock
COPY pyproject.toml README.md LICENSE ./
COPY watcher watcher/
COPY loadaware loadaware/
RUN /opt/loadaware/bin/pip install --no-cache-dir --no-deps . && /opt/loadaware/bin/pip check

FROM python:3.11-slim
COPY --from=build /opt/loadaware /opt/loadaware
# OpenBLAS would start a thread for each of the node's cores, and the daemon uses none of them.
ENV PATH=/opt/loadaware/bin:$PATH OPENBLAS_NUM_THREADS=1
USER 65532:65532
EXPOSE 2020
ENTRYPOINT ["loadaware"]
CMD ["--help"]
