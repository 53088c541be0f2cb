package org.apache.iceberg.rest; // RESTObjectMapper is private to this package

import com.sun.net.httpserver.HttpExchange;
import com.sun.net.httpserver.HttpServer;
import java.io.IOException;
import java.net.InetSocketAddress;
import java.util.HashMap;
import java.util.Map;
import java.util.concurrent.Executors;
import org.apache.hadoop.conf.Configuration;
import org.apache.iceberg.CatalogUtil;
import org.apache.iceberg.catalog.*;
import org.apache.iceberg.exceptions.*;
import org.apache.iceberg.rest.requests.*;
import org.apache.iceberg.rest.responses.*;

/** Java Iceberg's own REST handlers on loopback. Arguments: a catalog's properties, as name=value. Prints its port. */
public class RestServer {
  static final Map<Class<?>, Integer> STATUS = Map.of(
      IllegalArgumentException.class, 400, ValidationException.class, 400,
      NoSuchNamespaceException.class, 404, NoSuchTableException.class, 404,
      AlreadyExistsException.class, 409, CommitFailedException.class, 409);
  static Catalog catalog;

  public static void main(String[] arguments) throws IOException {
    Map<String, String> properties = new HashMap<>();
    for (String argument : arguments) properties.put(argument.split("=", 2)[0], argument.split("=", 2)[1]);
    catalog = CatalogUtil.buildIcebergCatalog("rest", properties, new Configuration());
    System.setProperty("sun.net.httpserver.nodelay", "true");
    HttpServer server = HttpServer.create(new InetSocketAddress("127.0.0.1", 0), 0);
    server.setExecutor(Executors.newFixedThreadPool(8));
    server.createContext("/v1/", RestServer::answer);
    server.start();
    System.out.println("port " + server.getAddress().getPort());
  }

  static void answer(HttpExchange exchange) throws IOException {
    Object reply;
    int status = 200;
    try {
      reply = route(exchange);
    } catch (Exception error) {
      status = STATUS.getOrDefault(error.getClass(), 500);
      reply = ErrorResponse.builder().responseCode(status)
          .withType(error.getClass().getSimpleName()).withMessage(error.getMessage()).build();
    }
    if (reply == null || exchange.getRequestMethod().equals("HEAD")) {
      exchange.sendResponseHeaders(status == 200 ? 204 : status, -1);
    } else {
      byte[] json = RESTObjectMapper.mapper().writeValueAsBytes(reply);
      exchange.getResponseHeaders().add("Content-Type", "application/json");
      exchange.sendResponseHeaders(status, json.length);
      exchange.getResponseBody().write(json);
    }
    exchange.close();
  }

  static Object route(HttpExchange exchange) throws IOException {
    String[] path = exchange.getRequestURI().getPath().substring("/v1/".length()).split("/");
    SupportsNamespaces namespaces = (SupportsNamespaces) catalog;
    if (path[0].equals("config")) return ConfigResponse.builder().build();
    if (path[0].equals("transactions")) {
      for (UpdateTableRequest change : body(exchange, CommitTransactionRequest.class).tableChanges())
        CatalogHandlers.updateTable(catalog, change.identifier(), change);
      return null;
    }
    boolean isPost = exchange.getRequestMethod().equals("POST");
    if (path.length == 1 && isPost)
      return CatalogHandlers.createNamespace(namespaces, body(exchange, CreateNamespaceRequest.class));
    if (path.length == 1 && exchange.getRequestURI().getQuery() != null) return ListNamespacesResponse.builder().build();
    if (path.length == 1) return CatalogHandlers.listNamespaces(namespaces, Namespace.empty());
    Namespace namespace = Namespace.of(path[1].split("\u001f"));
    if (path.length == 2) return CatalogHandlers.loadNamespace(namespaces, namespace);
    if (path[2].equals("views")) throw new NoSuchTableException("This catalog has no views");
    if (path.length == 3 && !isPost) return CatalogHandlers.listTables(catalog, namespace);
    if (path.length == 3) return CatalogHandlers.createTable(catalog, namespace, body(exchange, CreateTableRequest.class));
    if (path.length > 4) return null; // a report of metrics
    TableIdentifier table = TableIdentifier.of(namespace, path[3]);
    return isPost
        ? CatalogHandlers.updateTable(catalog, table, body(exchange, UpdateTableRequest.class))
        : CatalogHandlers.loadTable(catalog, table);
  }

  static <T> T body(HttpExchange exchange, Class<T> type) throws IOException {
    return RESTObjectMapper.mapper().readValue(exchange.getRequestBody(), type);
  }
}
