-- Takes from limiters and refunds to them.
local batch = require("batch")

return batch.once(require("limit_decide"))
