#!/bin/bash
# Installs Java and Python if the image lacks them, and unpacks Spark into /opt/spark.
set -euo pipefail
# shellcheck source=src/node/scripts/lib.sh
source "$GCLUSTER_LIB"

# Spark 3.5 and 4 both run on Java 17; Debian 13 has only 21, which suits Spark 4.
find_java() {
    local version java
    for version in 17 21; do
        for java in /usr/lib/jvm/*; do
            if [[ -x $java/bin/java ]] && grep -qs "^JAVA_VERSION=\"${version}[.\"]" "$java/release"; then
                echo "$java"
                return
            fi
        done
    done
    return 1
}

packages=()
command -v python3 >/dev/null || packages+=(python3)
if ! find_java >/dev/null; then
    version=17
    [[ $(gcluster_distribution) != "debian 1"[3-9] ]] || version=21
    packages+=("apt:openjdk-$version-jre-headless" dnf:java-17-amazon-corretto-headless)
fi
gcluster_install "${packages[@]}"
java=$(find_java) || gcluster_fail "Java 17 or 21 was installed, but is not in /usr/lib/jvm"

wanted=$(<"$GCLUSTER_DOWNLOAD_ARCHIVE.sha256")
if [[ $(cat /opt/spark/.archive 2>/dev/null) != "$wanted" ]]; then
    [[ ! -e /opt/spark || -e /opt/spark/.archive ]] ||
        gcluster_fail "the image has its own /opt/spark, which gcluster will not replace; remove it or the spark plugin"
    for folder in /opt/spark{,.new}; do gcluster_note_folder "$folder"; done
    echo "unpacking Spark"
    rm -rf /opt/spark.new
    mkdir -p /opt/spark.new
    cd /opt/spark.new
    tar --extract --file "$GCLUSTER_DOWNLOAD_ARCHIVE" --strip-components 1 --no-same-owner
    # The pyspark archive holds the same files as a release, laid out differently.
    if [[ -d deps/jars ]]; then
        mv deps/* .
        mkdir python
        mv lib pyspark python/
    fi
    [[ -e bin/spark-class && -d jars ]] || gcluster_fail "the download is not a Spark release or a pyspark archive"
    chmod -R a+rX .
    chmod a+x bin/*
    echo "$wanted" >.archive
    rm -rf /opt/spark
    mv /opt/spark.new /opt/spark
fi
ln -sfn "$java" /opt/spark/java

# A shell that sshd starts for a command reads no profile, but does search /usr/local/bin.
for command in spark-submit spark-shell spark-sql pyspark; do
    gcluster_write "/usr/local/bin/$command" 755 <<END
#!/bin/sh
export SPARK_HOME=/opt/spark SPARK_CONF_DIR="\${SPARK_CONF_DIR:-/etc/spark}"
exec /opt/spark/bin/$command "\$@"
END
done
