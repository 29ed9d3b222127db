# Any Debian or Ubuntu image will do, if it has Python 3.11 or newer or apt can supply that.
ARG BASE_IMAGE=python:3.12-slim
FROM ${BASE_IMAGE}

# On a GPU, Triton compiles a launcher for the network's kernel, with gcc and Python's headers.
RUN apt-get update \
    && apt-get install --yes --no-install-recommends gcc libc6-dev \
        $(python3 -c "import ensurepip" 2>/dev/null || echo python3-venv python3-dev ca-certificates) \
    && rm -rf /var/lib/apt/lists/*

# PyPI's Linux build of torch brings its own CUDA libraries. `--gpus all` adds the host's driver.
ENV NVIDIA_DRIVER_CAPABILITIES=compute,utility \
    PATH=/opt/matexplore/bin:$PATH

COPY constraints.txt /src/
RUN python3 -m venv /opt/matexplore && pip install --no-cache-dir -c /src/constraints.txt torch
COPY . /src
RUN pip install --no-cache-dir -c /src/constraints.txt "/src[ax,cluster]"

# USER and the cache folders also serve `docker run --user`, whose id has no name or home here.
RUN useradd --create-home --non-unique --uid 1000 matexplore && install -d -o 1000 /data
ENV USER=matexplore MPLCONFIGDIR=/tmp/matplotlib XDG_CACHE_HOME=/tmp/cache TRITON_HOME=/tmp/cache
USER 1000
WORKDIR /data
ENTRYPOINT ["matexplore"]
CMD ["--help"]
