FROM python:3.11-slim AS build
WORKDIR /source
COPY pyproject.toml constraints.txt README.md ./
COPY schemas schemas
COPY streams streams
RUN python -m venv /opt/fairtide \
    && /opt/fairtide/bin/pip install --no-cache-dir --constraint constraints.txt ".[views,kube,msk]"

FROM python:3.11-slim
RUN useradd --uid 10001 --user-group --no-create-home --shell /usr/sbin/nologin fairtide
COPY --from=build /opt/fairtide /opt/fairtide
ENV PATH=/opt/fairtide/bin:$PATH
ENV PYTHONUNBUFFERED=1
# Numeric, so that Kubernetes can tell that it isn't root.
USER 10001:10001
ENTRYPOINT ["fairtide"]
CMD ["--help"]
