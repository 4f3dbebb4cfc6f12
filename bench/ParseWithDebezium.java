import io.debezium.config.Configuration;
import io.debezium.connector.oracle.OracleConnectorConfig;
import io.debezium.connector.oracle.logminer.parser.LogMinerDmlParser;
import io.debezium.relational.Column;
import io.debezium.relational.Table;
import io.debezium.relational.TableId;
import java.io.IOException;
import java.nio.file.Files;
import java.nio.file.Path;
import java.util.List;

/** Prints how many statements a second Debezium's parser splits, once it is warm. */
final class ParseWithDebezium {
  /** The arguments are a file with a statement on each line, and then the table's columns. */
  public static void main(String[] args) throws IOException {
    var editor = Table.editor().tableId(new TableId(null, "SALES", "ORDERS"));
    for (String name : List.of(args).subList(1, args.length)) {
      editor.addColumn(Column.editor().name(name).create());
    }
    var settings = Configuration.create().with("topic.prefix", "x").with("database.dbname", "x");
    var parser = new LogMinerDmlParser(new OracleConnectorConfig(settings.build()));
    List<String> statements = Files.readAllLines(Path.of(args[0]));
    rate(parser, editor.create(), statements, 6);
    System.out.println(rate(parser, editor.create(), statements, 3));
  }

  private static double rate(LogMinerDmlParser parser, Table table, List<String> all, int seconds) {
    long began = System.nanoTime();
    long parsed = 0;
    while (System.nanoTime() - began < seconds * 1e9) {
      for (String sql : all) {
        var entry = parser.parse(sql, table);
        parsed += entry.getOldValues().length + entry.getNewValues().length > 0 ? 1 : 0;
      }
    }
    return parsed * 1e9 / (System.nanoTime() - began);
  }
}
