import com.sun.net.httpserver.HttpExchange;
import com.sun.net.httpserver.HttpServer;
import java.io.IOException;
import java.net.InetAddress;
import java.net.InetSocketAddress;
import java.util.List;
import java.util.Map;
import java.util.concurrent.ConcurrentHashMap;
import java.util.concurrent.Executors;
import org.apache.iceberg.aws.s3.S3FileIO;
import org.apache.iceberg.catalog.Namespace;
import org.apache.iceberg.catalog.TableIdentifier;
import org.apache.iceberg.exceptions.AlreadyExistsException;
import org.apache.iceberg.exceptions.CommitFailedException;
import org.apache.iceberg.exceptions.NoSuchNamespaceException;
import org.apache.iceberg.exceptions.NoSuchTableException;
import org.apache.iceberg.exceptions.ValidationException;
import org.apache.iceberg.jdbc.JdbcCatalog;
import org.apache.iceberg.jdbc.JdbcClientPool;
import org.apache.iceberg.rest.CatalogHandlers;
import org.apache.iceberg.rest.RESTCatalogProperties.SnapshotMode;
import org.apache.iceberg.rest.RESTRequest;
import org.apache.iceberg.rest.RESTResponse;
import org.apache.iceberg.rest.RESTSerializers;
import org.apache.iceberg.rest.RESTUtil;
import org.apache.iceberg.rest.requests.CreateNamespaceRequest;
import org.apache.iceberg.rest.requests.CreateTableRequest;
import org.apache.iceberg.rest.requests.UpdateTableRequest;
import org.apache.iceberg.rest.responses.ConfigResponse;
import org.apache.iceberg.rest.responses.ErrorResponse;
import org.apache.iceberg.shaded.com.fasterxml.jackson.annotation.JsonAutoDetect.Visibility;
import org.apache.iceberg.shaded.com.fasterxml.jackson.annotation.PropertyAccessor;
import org.apache.iceberg.shaded.com.fasterxml.jackson.databind.ObjectMapper;
import org.apache.iceberg.shaded.com.fasterxml.jackson.databind.PropertyNamingStrategies;

/**
 * A REST catalog whose parsers, commit rules and metadata files are Iceberg's own. Only the routes
 * are written here. The arguments are a port and the URL of an S3 server.
 *
 * <p>Each {@code warehouse} that a client names is a catalog of its own, under a prefix of two
 * segments. A client that asks for pages gets one entry in each.
 */
class IcebergRest {
  private static final String DATABASE = "jdbc:sqlite::memory:";
  private static final Map<Class<?>, Integer> STATUSES =
      Map.of(
          IllegalArgumentException.class, 400,
          ValidationException.class, 400,
          NoSuchNamespaceException.class, 404,
          NoSuchTableException.class, 404,
          AlreadyExistsException.class, 409,
          CommitFailedException.class, 409);

  private final ObjectMapper json = new ObjectMapper();
  private final S3FileIO files = new S3FileIO();
  // A second connection would have a database of its own.
  private final JdbcClientPool database = new JdbcClientPool(1, DATABASE, Map.of());
  private final Map<String, JdbcCatalog> catalogs = new ConcurrentHashMap<>();

  public static void main(String[] arguments) throws IOException {
    var port = Integer.parseInt(arguments[0]);
    var server = HttpServer.create(new InetSocketAddress(InetAddress.getLoopbackAddress(), port), 0);
    server.createContext("/v1/", new IcebergRest(arguments[1])::serve);
    server.setExecutor(Executors.newCachedThreadPool());
    server.start();
  }

  IcebergRest(String s3) {
    files.initialize(Map.of("s3.endpoint", s3, "s3.path-style-access", "true"));
    json.setVisibility(PropertyAccessor.FIELD, Visibility.ANY);
    json.setPropertyNamingStrategy(PropertyNamingStrategies.KEBAB_CASE);
    RESTSerializers.registerAll(json);
  }

  private void serve(HttpExchange exchange) throws IOException {
    RESTResponse response;
    try {
      response = answer(exchange);
    } catch (Exception error) {
      response =
          ErrorResponse.builder()
              .responseCode(STATUSES.getOrDefault(error.getClass(), 500))
              .withType(error.getClass().getSimpleName())
              .withMessage(String.valueOf(error.getMessage()))
              .build();
    }
    try (exchange) {
      var body = json.writeValueAsBytes(response);
      var status = response instanceof ErrorResponse error ? error.code() : 200;
      exchange.sendResponseHeaders(status, body.length);
      exchange.getResponseBody().write(body);
    }
  }

  private RESTResponse answer(HttpExchange exchange) throws IOException {
    var uri = exchange.getRequestURI();
    var query =
        uri.getRawQuery() == null
            ? Map.<String, String>of()
            : RESTUtil.decodeFormData(uri.getRawQuery());
    if (uri.getPath().equals("/v1/config")) {
      return configure(query.get("warehouse"));
    }
    // /v1/catalogs/NAME/namespaces/NAMESPACE/tables/TABLE
    var path = List.of(uri.getRawPath().split("/"));
    var catalog = catalogs.get(path.get(3));
    var token = query.get("pageToken");
    var size = String.valueOf(token == null ? Integer.MAX_VALUE : 1);
    var isPost = exchange.getRequestMethod().equals("POST");
    if (path.size() == 5) {
      var parent = query.get("parent");
      var within = parent == null ? Namespace.empty() : RESTUtil.namespaceFromQueryParam(parent);
      return isPost
          ? CatalogHandlers.createNamespace(catalog, read(exchange, CreateNamespaceRequest.class))
          : CatalogHandlers.listNamespaces(catalog, within, token, size);
    }
    var namespace = RESTUtil.decodeNamespaceAsPathSegment(path.get(5), "%1F");
    if (path.size() == 7) {
      return isPost
          ? CatalogHandlers.createTable(
              catalog, namespace, read(exchange, CreateTableRequest.class))
          : CatalogHandlers.listTables(catalog, namespace, token, size);
    }
    var table = TableIdentifier.of(namespace, RESTUtil.decodePathSegment(path.get(7)));
    return isPost
        ? CatalogHandlers.updateTable(catalog, table, read(exchange, UpdateTableRequest.class))
        : CatalogHandlers.loadTable(catalog, table, SnapshotMode.ALL);
  }

  private ConfigResponse configure(String warehouse) {
    var name = warehouse.replaceAll("\\W", "-");
    catalogs.computeIfAbsent(
        name,
        absent -> {
          var catalog = new JdbcCatalog(properties -> files, properties -> database, true);
          catalog.initialize(name, Map.of("uri", DATABASE, "warehouse", warehouse));
          return catalog;
        });
    return ConfigResponse.builder().withOverride("prefix", "catalogs/" + name).build();
  }

  private <T extends RESTRequest> T read(HttpExchange exchange, Class<T> type) throws IOException {
    var request = json.readValue(exchange.getRequestBody(), type);
    request.validate();
    return request;
  }
}
