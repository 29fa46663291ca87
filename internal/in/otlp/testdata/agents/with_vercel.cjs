// The Vercel AI SDK. The first turn is generated whole, and the second is streamed.
const { createOpenAICompatible } = require("@ai-sdk/openai-compatible");
const { detectResources, envDetector } = require("@opentelemetry/resources");
const { BatchSpanProcessor, NodeTracerProvider } = require("@opentelemetry/sdk-trace-node");
const { generateText, stepCountIs, streamText, tool } = require("ai");
const { z } = require("zod");

const { OTLPTraceExporter } =
  process.env.OTEL_EXPORTER_OTLP_PROTOCOL === "http/json"
    ? require("@opentelemetry/exporter-trace-otlp-http")
    : require("@opentelemetry/exporter-trace-otlp-proto");
const exporter = new OTLPTraceExporter();
const provider = new NodeTracerProvider({
  resource: detectResources({ detectors: [envDetector] }),
  spanProcessors: [new BatchSpanProcessor(exporter, { maxExportBatchSize: 2 })],
});
provider.register();

const baseURL = process.env.OPENAI_BASE_URL;
const settings = {
  model: createOpenAICompatible({ name: "local", baseURL, includeUsage: true })("scripted"),
  system: "Be brief.",
  // The exporter sends batches side by side, and the test expects the first call first.
  onStepFinish: () => provider.forceFlush().then(() => exporter.forceFlush()),
  stopWhen: stepCountIs(3),
  experimental_telemetry: { isEnabled: true, metadata: { sessionId: "chat-1" } },
  tools: {
    weather: tool({
      inputSchema: z.object({ city: z.string(), api_key: z.string() }),
      execute: async ({ city, api_key }) => `4 degrees in ${city}, says ${api_key}`,
    }),
    book: tool({
      inputSchema: z.object({ hotel: z.string(), nights: z.number() }),
      execute: async () => {
        throw new Error("no rooms left");
      },
    }),
  },
};

async function main() {
  const messages = [{ role: "user", content: "What is the weather in Oslo?" }];
  const { response } = await generateText({ ...settings, messages });
  messages.push(...response.messages, { role: "user", content: "And tomorrow?" });
  await streamText({ ...settings, messages }).consumeStream();
  await provider.shutdown();
}

main();
