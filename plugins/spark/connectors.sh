# shellcheck shell=bash
# The jars with which Spark reads the template's `buckets`, in /opt/spark/s3a or /opt/spark/gs.
scheme=s3a
[[ $GCLUSTER_BUCKETS != *\ gs://* ]] || scheme=gs
connector=/opt/spark/$scheme
ivy=/var/cache/gcluster/$GCLUSTER_PLUGIN/ivy

# On the master. Ivy, which comes with Spark, checks each download.
fetch_connector() {
    local version=$GCLUSTER_OPT_GCS_CONNECTOR
    if [[ $scheme == s3a ]]; then
        version=$(find /opt/spark/jars -name 'hadoop-client-api-*.jar' | sed -E 's/.*-api-(.*)\.jar/\1/')
        [[ $version ]] || gcluster_fail "this Spark has no Hadoop, and so cannot read s3a:// paths; set \`s3a = false\` under [plugin.spark]"
    fi
    [[ $(cat $connector/.version 2>/dev/null) != "$version" ]] || return 0
    rm -rf "$ivy" $connector
    mkdir -p "$ivy" $connector
    cat >"$ivy/settings.xml" <<END
<ivysettings><settings defaultResolver="maven"/><resolvers>
<ibiblio name="maven" m2compatible="true" ${GCLUSTER_OPT_MAVEN_URL:+root=\"$GCLUSTER_OPT_MAVEN_URL\"}/></resolvers></ivysettings>
END
    "fetch_$scheme" "$version"
    mv "$ivy"/jars/*.jar $connector/
    rm -rf "$ivy"
    echo "$version" >$connector/.version
}

# These must be of the very Hadoop version that this Spark was built with. Spark finds the AWS SDK that it names.
fetch_s3a() {
    touch "$ivy/nothing.py"
    spark-submit --master local --conf "spark.jars.ivy=$ivy" ${GCLUSTER_OPT_MAVEN_URL:+--conf "spark.jars.ivySettings=$ivy/settings.xml"} \
        --packages "org.apache.hadoop:hadoop-aws:$1" "$ivy/nothing.py" ||
        gcluster_fail "cannot fetch hadoop-aws $1; set \`maven_url\`, or \`s3a = false\`, under [plugin.spark]"
}

# Only the shaded jar keeps its libraries apart from Spark's, and `--packages` cannot ask for that one.
fetch_gs() {
    cat >"$ivy/ivy.xml" <<END
<ivy-module version="2.0" xmlns:m="http://ant.apache.org/ivy/maven"><info organisation="gcluster" module="spark"/><dependencies>
<dependency org="com.google.cloud.bigdataoss" name="gcs-connector" rev="$1" transitive="false">
<artifact name="gcs-connector" type="jar" m:classifier="shaded"/></dependency></dependencies></ivy-module>
END
    /opt/spark/java/bin/java -cp '/opt/spark/jars/*' org.apache.ivy.Main -cache "$ivy/cache" -settings "$ivy/settings.xml" \
        -ivy "$ivy/ivy.xml" -confs default -retrieve "$ivy/jars/[artifact].jar" ||
        gcluster_fail "cannot fetch gcs-connector $1; set \`maven_url\`, or \`gcs_connector = \"\"\`, under [plugin.spark]"
}

# A container has no role, and so no use for them.
wants_connector() {
    [[ $GCLUSTER_BUCKETS ]] && gcluster_can_mount || return
    if [[ $scheme == gs ]]; then [[ $GCLUSTER_OPT_GCS_CONNECTOR ]]; else $GCLUSTER_OPT_S3A; fi
}

add_connector() {
    if [[ ! -e $connector/.version ]]; then
        gcluster_on_master tar --create --directory /opt/spark --exclude .version $scheme | tar --extract --directory /opt/spark
        touch $connector/.version
    fi
    ln -sf $connector/*.jar /opt/spark/jars/
}
