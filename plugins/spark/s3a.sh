# shellcheck shell=bash
# The jars for s3a:// paths, which must be of the very Hadoop version that this Spark was built with.
s3a=/opt/spark/s3a

# On the master. Spark's own resolver finds the AWS SDK that this Hadoop names, and checks each download.
fetch_s3a() {
    local version ivy=/var/cache/gcluster/$GCLUSTER_PLUGIN/ivy settings=() jar
    version=$(find /opt/spark/jars -name 'hadoop-client-api-*.jar' | sed -E 's/.*-api-(.*)\.jar/\1/')
    [[ $version ]] || gcluster_fail "this Spark has no Hadoop, and so cannot read s3a:// paths; set \`s3a = false\` under [plugin.spark]"
    [[ $(cat $s3a/.version 2>/dev/null) != "$version" ]] || return 0
    rm -rf "$ivy" $s3a
    mkdir -p "$ivy" $s3a
    touch "$ivy/nothing.py"
    if [[ $GCLUSTER_OPT_MAVEN_URL ]]; then
        cat >"$ivy/settings.xml" <<END
<ivysettings><settings defaultResolver="mirror"/>
<resolvers><ibiblio name="mirror" m2compatible="true" root="$GCLUSTER_OPT_MAVEN_URL"/></resolvers></ivysettings>
END
        settings=(--conf "spark.jars.ivySettings=$ivy/settings.xml")
    fi
    spark-submit --master local --conf "spark.jars.ivy=$ivy" "${settings[@]}" \
        --packages "org.apache.hadoop:hadoop-aws:$version" "$ivy/nothing.py" ||
        gcluster_fail "cannot fetch hadoop-aws $version; set \`maven_url\`, or \`s3a = false\`, under [plugin.spark]"
    for jar in "$ivy"/jars/*.jar; do mv "$jar" $s3a/; done
    rm -rf "$ivy"
    echo "$version" >$s3a/.version
}

copy_s3a() {
    [[ ! -e $s3a/.version ]] || return 0
    gcluster_on_master tar --create --directory /opt/spark --exclude .version s3a | tar --extract --directory /opt/spark
    touch $s3a/.version
}

# A container has no role, and so no use for them.
wants_s3a() { [[ $GCLUSTER_BUCKETS ]] && $GCLUSTER_OPT_S3A && gcluster_can_mount; }
link_s3a() { ln -sf $s3a/*.jar /opt/spark/jars/; }
