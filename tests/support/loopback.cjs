// Preloaded into Node programs that would otherwise listen on every interface.
const dns = require("node:dns");
const { Server } = require("node:net");

const { listen } = Server.prototype;
Server.prototype.listen = function (port, ...rest) {
  // Callers read the port straight afterwards, so the address must be found without a wait.
  const { lookup } = dns;
  dns.lookup = (address, options, found) => found(null, [{ address, family: 4 }]);
  try {
    return listen.call(this, Number(port) || 0, "127.0.0.1", ...rest.filter((one) => typeof one === "function"));
  } finally {
    dns.lookup = lookup;
  }
};
