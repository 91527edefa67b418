import com.sun.net.httpserver.HttpExchange;
import com.sun.net.httpserver.HttpServer;
import java.io.FileOutputStream;
import java.io.IOException;
import java.net.InetSocketAddress;
import java.util.concurrent.Executors;

/** Usage: Server PORT FOLDER. Each request, in a pool of 16, syncs a line to a log in a monitor. */
final class Server {
    private final FileOutputStream journal;

    private Server(String folder) throws IOException {
        journal = new FileOutputStream(folder + "/log");
    }

    private void handle(HttpExchange exchange) throws IOException {
        synchronized (journal) {
            journal.write("order\n".getBytes());
            journal.getFD().sync();
        }
        exchange.sendResponseHeaders(200, 3);
        exchange.getResponseBody().write("ok\n".getBytes());
        exchange.close();
    }

    public static void main(String[] arguments) throws IOException {
        var address = new InetSocketAddress("127.0.0.1", Integer.parseInt(arguments[0]));
        var http = HttpServer.create(address, 64);
        http.createContext("/", new Server(arguments[1])::handle);
        http.setExecutor(Executors.newFixedThreadPool(16));
        http.start();
    }
}
