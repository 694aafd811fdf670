ARG PYTHON_IMAGE=python:3.11.13-slim-bookworm

FROM ${PYTHON_IMAGE} AS build
WORKDIR /source
COPY pyproject.toml constraints.txt README.md ./
COPY service service
RUN python3 -m venv /opt/calibrant \
 && /opt/calibrant/bin/pip install --no-cache-dir --constraint constraints.txt ".[postgres,parquet,onnx]"

FROM ${PYTHON_IMAGE}
RUN useradd --uid 10001 --no-create-home calibrant && install -d -o calibrant /data
COPY --from=build /opt/calibrant /opt/calibrant
ENV PATH=/opt/calibrant/bin:$PATH
USER 10001
# Without CALIBRANT_DATABASE_URL, the SQLite file lives here.
WORKDIR /data
VOLUME /data
EXPOSE 8000
HEALTHCHECK --interval=10s --timeout=5s --start-period=60s \
  CMD ["python", "-c", "import http.client as h, sys; c = h.HTTPConnection('127.0.0.1', 8000, timeout=4); c.request('GET', '/readyz'); sys.exit(c.getresponse().status != 200)"]
CMD ["calibrant", "serve", "--host", "0.0.0.0", "--port", "8000"]
