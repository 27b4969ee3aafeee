// The conformance suite cannot send a key, so this adds one and leaves all else as it is.
const http = require("node:http");

const [from, to, token] = process.argv.slice(2);
http
  .createServer((request, response) => {
    const { method, url: path } = request;
    const headers = [...request.rawHeaders, "Authorization", `Bearer ${token}`];
    const onward = http.request({ host: "127.0.0.1", port: Number(to), method, path, headers }, (answer) => {
      response.writeHead(answer.statusCode, answer.headers);
      answer.pipe(response);
    });
    onward.on("error", () => response.destroy());
    request.pipe(onward);
  })
  .listen(Number(from), "127.0.0.1");
