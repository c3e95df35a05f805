#include "tools/cli/view/response.h"

#include <string.h>

int response_send(struct mg_connection *connection, int status, const char *media_type,
                  const void *body, size_t bytes)
{
    mg_printf(connection,
              "HTTP/1.1 %d %s\r\nContent-Type: %s\r\nContent-Length: %zu\r\n"
              "Content-Security-Policy: default-src 'self'; base-uri 'none'; "
              "frame-ancestors 'none'; require-trusted-types-for 'script'\r\n"
              "X-Content-Type-Options: nosniff\r\nCache-Control: no-store\r\n"
              "Connection: close\r\n\r\n",
              status, mg_get_response_code_text(connection, status), media_type, bytes);
    if (strcmp(mg_get_request_info(connection)->request_method, "HEAD") != 0) {
        mg_write(connection, body, bytes);
    }
    return status;
}

int response_refuse(struct mg_connection *connection, int status, const char *cause)
{
    return response_send(connection, status, "text/plain; charset=utf-8", cause, strlen(cause));
}
