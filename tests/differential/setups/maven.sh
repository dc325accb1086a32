#!/usr/bin/env bash
# Maven, with its plugins and JUnit in ~/.m2/repository.
# Debian: default-jdk-headless maven junit4 libsurefire-java libmaven-compiler-plugin-java libmaven-resources-plugin-java libmaven-jar-plugin-java libmaven-install-plugin-java

maven() { quietly mvn --quiet --offline --batch-mode "$@"; }

# The version that Debian packages.
plugin() {
    local jar=(~/.m2/repository/org/apache/maven/plugins/maven-"$1"-plugin/[0-9]*/*.jar)
    echo "<plugin><artifactId>maven-$1-plugin</artifactId>"
    echo "<version>$(basename "${jar[0]%/*}")</version></plugin>"
}

prepare() {
    cp -rL /usr/share/maven-repo ~/.m2/repository
    write pom.xml <<END
<project>
  <modelVersion>4.0.0</modelVersion>
  <groupId>example</groupId><artifactId>app</artifactId><version>1</version>
  <properties>
    <maven.compiler.source>17</maven.compiler.source><maven.compiler.target>17</maven.compiler.target>
  </properties>
  <dependencies><dependency>
    <groupId>junit</groupId><artifactId>junit</artifactId><version>4.x</version><scope>test</scope>
  </dependency></dependencies>
  <build><plugins>$(for name in resources compiler surefire jar install; do plugin $name; done)</plugins></build>
</project>
END
    write src/main/java/App.java \
        'class App { public static void main(String[] a) { System.out.println("one"); } }'
    write src/test/java/AppTest.java 'public class AppTest { @org.junit.Test public void runs() {} }'
    maven compile
}

work() {
    step java
    java -cp target/classes App
    step test and package
    sed -i s/one/two/ src/main/java/App.java
    maven package
    grep -o 'Tests run: 1, Failures: 0' target/surefire-reports/AppTest.txt
    java -cp target/app-1.jar App
    step install
    maven install -DskipTests
}

afterwards() {
    step package outside
    maven package
    java -cp target/app-1.jar App
}
